{{- /* Not empty if a label selector picks by some label's value. One that only excludes picks nearly all. */}}
{{- define "ovh.picks" -}}
{{ if .matchLabels }}yes{{ end }}{{ range .matchExpressions }}{{ if eq .operator "In" }}yes{{ end }}{{ end }}
{{- end }}

{{- /* Not empty if a NetworkPolicy peer names someone. Over all namespaces, anyone can give a pod any label. */}}
{{- define "ovh.isNamedPeer" -}}
{{- if .ipBlock }}
  {{- if not (hasSuffix "/0" (toString .ipBlock.cidr)) }}yes{{ end }}
{{- else if kindIs "map" .namespaceSelector }}
  {{- include "ovh.picks" .namespaceSelector }}
{{- else }}
  {{- include "ovh.picks" (.podSelector | default dict) }}
{{- end }}
{{- end }}

{{- /* How callers reach a Service that carries gRPC. */}}
{{- define "ovh.grpcExposure" -}}
type: {{ .Values.service.type }}
{{- if and (eq (include "ovh.backend" .) "ovh") (not .Values.tls.mtls) (ne .Values.service.type "ClusterIP") }}
{{- /* Otherwise a caller takes a node's address, and no NetworkPolicy keeps a pod's own node out. */}}
externalTrafficPolicy: Local
{{- end }}
{{- end }}
