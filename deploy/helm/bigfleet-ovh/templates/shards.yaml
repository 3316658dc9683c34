{{- $v := .Values }}
{{- $causes := list }}
{{- if and $v.shards $v.tls.mtls $v.tls.checkShardId }}
  {{- $causes = append $causes `Under mutual TLS a shard is known by its certificate, and needs no port of its own. Either:
  - remove shards, and give each shard its own certificate; or
  - set tls.checkShardId to false, if the shards must share a certificate.` }}
{{- end }}

{{- $ownerOfPort := dict }}
{{- range $name, $port := $v.ports }}{{ $_ := set $ownerOfPort (int $port | toString) (print "ports." $name) }}{{ end }}
{{- $stem := include "ovh.stem" . }}
{{- $otherServices := list (include "ovh.metricsService" .) (print $stem "-admin") (print $stem "-worker") }}
{{- $names := list }}
{{- range $v.shards }}
  {{- $service := include "ovh.shardService" (list $ .name) }}
  {{- if has .name $names }}
    {{- $causes = append $causes (printf "Two shards are named %s. Name each shard by its own id." .name) }}
  {{- else if has $service $otherServices }}
    {{- $causes = append $causes (printf "The chart keeps the Service name %s for itself. Rename the shard %s." $service .name) }}
  {{- else if gt (len $service) 63 }}
    {{- $causes = append $causes (printf `The Service name %s is longer than 63 characters.
  Shorten fullnameOverride or the shard's name by %d.` $service (sub (len $service) 63)) }}
  {{- end }}
  {{- $names = append $names .name }}

  {{- $port := int .port | toString }}
  {{- if hasKey $ownerOfPort $port }}
    {{- $causes = append $causes (printf "The shard %s has port %s, and so does %s. Give each its own port." .name $port (get $ownerOfPort $port)) }}
  {{- end }}
  {{- $_ := set $ownerOfPort $port (print "the shard " .name) }}
{{- end }}
{{- with $causes }}{{ fail (print "the value `shards` cannot work.\n\n" (join "\n\n" .)) }}{{ end }}

{{- range $v.shards }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ovh.shardService" (list $ .name) }}
  labels: {{- include "ovh.labels" $ | nindent 4 }}
  annotations: {{ mergeOverwrite (dict) $v.service.annotations (.annotations | default dict) | toJson }}
spec:
  {{- include "ovh.grpcExposure" $ | nindent 2 }}
  selector: {{- include "ovh.selector" (list $ (include "ovh.frontRole" $)) | nindent 4 }}
  ports:
    {{- /* Every shard dials the same number, so that their addresses differ only by their names. */}}
    - {name: grpc, port: {{ $v.ports.grpc }}, targetPort: {{ include "ovh.shardPortName" . }}, protocol: TCP}
{{- end }}
