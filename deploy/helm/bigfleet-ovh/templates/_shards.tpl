{{- /* Takes (list $ name). Never shortened, since a shard works it out from its pod's name. */}}
{{- define "ovh.shardService" -}}
{{ include "ovh.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- /*
A container port's name, which may have 15 characters. Takes a shard.
It follows the shard's name alone, so that no rollout that changes ports sends a shard to another shard's port.
*/}}
{{- define "ovh.shardPortName" -}}
shard-{{ sha256sum .name | trunc 9 }}
{{- end }}
