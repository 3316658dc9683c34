{{- define "ovh.name" -}}
{{ .Values.nameOverride | default "bigfleet-ovhcloud" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ovh.fullname" -}}
{{ .Values.fullnameOverride | default (print .Release.Name "-" (include "ovh.name" .)) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- /* Leaves room for a suffix, in the 63 characters that a Service's name may have. */}}
{{- define "ovh.stem" -}}
{{ include "ovh.fullname" . | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "ovh.metricsService" -}}
{{ include "ovh.fullname" . | trunc 55 | trimSuffix "-" }}-metrics
{{- end }}

{{- define "ovh.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "ovh.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "ovh.backend" -}}
{{ eq .Values.ovhBackend "auto" | ternary (empty .Values.region | ternary "fake" "ovh") .Values.ovhBackend }}
{{- end }}

{{- define "ovh.releaseLabels" -}}
app.kubernetes.io/name: {{ include "ovh.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ovh.labels" -}}
{{ include "ovh.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{- /* Takes (list $ role). A selector cannot be changed, so simple mode's is the Go provider's. */}}
{{- define "ovh.selector" -}}
{{ include "ovh.releaseLabels" (first .) }}
{{- if ne (last .) "all" }}
app.kubernetes.io/component: {{ last . }}
{{- end }}
{{- end }}

{{- /* The role of the pods that shards dial. */}}
{{- define "ovh.frontRole" -}}
{{ eq .Values.mode "simple" | ternary "all" "api" }}
{{- end }}

{{- define "ovh.scrapeAnnotations" -}}
{{- if .Values.metrics.prometheusScrape -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ .Values.ports.metrics | quote }}
prometheus.io/path: /metrics
{{- end }}
{{- end }}
