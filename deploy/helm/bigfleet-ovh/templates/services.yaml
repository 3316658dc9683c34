{{- $front := include "ovh.selector" (list . (include "ovh.frontRole" .)) }}
{{- $scrape := include "ovh.scrapeAnnotations" . | fromYaml }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ovh.fullname" . }}
  labels: {{- include "ovh.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  {{- include "ovh.grpcExposure" . | nindent 2 }}
  selector: {{- $front | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ovh.metricsService" . }}
  labels: {{- include "ovh.labels" . | nindent 4 }}
  annotations: {{ toJson $scrape }}
spec:
  {{- /* They show spend, and have no login. */}}
  type: ClusterIP
  selector: {{- $front | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics, protocol: TCP}
{{- if .Values.admin.secretName }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ovh.stem" . }}-admin
  labels: {{- include "ovh.labels" . | nindent 4 }}
spec:
  {{- /* `adopt` is given to pods that stay unready until it is. */}}
  publishNotReadyAddresses: true
  selector: {{- $front | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.ports.admin }}, targetPort: admin, protocol: TCP}
{{- end }}
{{- if eq .Values.mode "production" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ovh.stem" . }}-worker
  labels: {{- include "ovh.labels" . | nindent 4 }}
  annotations: {{ toJson $scrape }}
spec:
  clusterIP: None
  selector: {{- include "ovh.selector" (list . "worker") | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics, protocol: TCP}
{{- end }}
