{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ovh.fullname" . }}
  labels: {{- include "ovh.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ovh.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- /* A rule with no peers would admit everyone. */}}
    {{- range $port, $peers := dict "grpc" $policy.shards "metrics" $policy.monitoring "admin" $policy.operators }}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports:
        - {port: {{ get $.Values.ports $port }}, protocol: TCP}
    {{- end }}
    {{- end }}
    {{- range $shard := .Values.shards }}
    {{- with $shard.peers | default $policy.shards }}
    - from: {{ toJson . }}
      ports:
        - {port: {{ $shard.port }}, protocol: TCP}
    {{- end }}
    {{- end }}
  {{- with $policy.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
