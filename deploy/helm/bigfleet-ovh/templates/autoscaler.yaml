{{- $scaling := .Values.worker.autoscaling }}
{{- if $scaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "ovh.stem" . }}-worker
  labels: {{- include "ovh.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "ovh.stem" . }}-worker}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: {{ quote $scaling.metric }}
          selector:
            matchLabels: {service: {{ include "ovh.metricsService" . }}}
            {{- /* An operation that is waiting holds no worker. */}}
            matchExpressions:
              - {key: state, operator: In, values: [ready, running]}
        target: {type: AverageValue, averageValue: {{ quote $scaling.operationsPerWorker }}}
{{- end }}
