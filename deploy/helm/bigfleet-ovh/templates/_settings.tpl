{{- /*
What a role is told and given. Takes (list $ role), and makes two maps:
  flags:   by name. They become variables, so that `kubectl exec ... bigfleet-ovh doctor` has them too.
  volumes: by name. Each is mounted read-only on /etc/bigfleet/NAME.
*/}}
{{- define "ovh.settings" }}
{{- $ := first . }}
{{- $role := last . }}
{{- $v := $.Values }}
{{- $backend := include "ovh.backend" $ }}
{{- $volumes := dict }}
{{- $secrets := dict }}
{{- $flags := dict "role" $role "ovh-backend" $backend "metrics-addr" (print ":" $v.ports.metrics) }}
{{- $ifSet := dict "provider" $v.provider "region" $v.region "region-b" $v.regionB }}
{{- $_ := set $ifSet "eur-usd" $v.ovh.eurToUSD }}
{{- $_ := set $ifSet "seed-count" (int $v.ovh.seedCount) }}
{{- $_ := set $ifSet "reuse-disks" $v.ovh.reuseDisks }}
{{- $_ := set $ifSet "allow-unauthenticated" $v.allowUnauthenticated }}

{{- if $v.offerings.content }}
  {{- $_ := set $flags "offerings" "/etc/bigfleet/offerings/offerings.json" }}
  {{- $_ := set $volumes "offerings" (dict "configMap" (dict "name" (print (include "ovh.fullname" $) "-offerings"))) }}
{{- end }}
{{- with $v.sealing.secretName }}
  {{- $_ := set $secrets "sealing" (prepend $v.sealing.secretKeys .) }}
  {{- $folder := "/etc/bigfleet/sealing/" }}
  {{- $_ := set $flags "secret-key-file" (print $folder (join (print "," $folder) $v.sealing.secretKeys)) }}
{{- end }}

{{- if eq $role "all" }}
  {{- $_ := set $ifSet "state" (ternary $v.state.path "" $v.state.enabled) }}
  {{- $_ := set $ifSet "state-in-memory" (and $v.state.acceptLoss (not $v.state.enabled)) }}
{{- else }}
  {{- $_ := set $ifSet "redis-url" $v.redis.url }}
  {{- $_ := set $ifSet "allow-lossy-redis" $v.redis.allowLossy }}
  {{- /* 0 is a choice, and not the provider's default. */}}
  {{- if not (kindIs "invalid" $v.redis.minReplicas) }}
    {{- $_ := set $flags "redis-min-replicas" (int $v.redis.minReplicas) }}
  {{- end }}
  {{- range $flag, $from := dict "redis-password-file" $v.redis.password "redis-ca" $v.redis.ca }}
    {{- if $from.secretName }}
      {{- $_ := set $secrets $flag (list $from.secretName $from.secretKey) }}
      {{- $_ := set $flags $flag (print "/etc/bigfleet/" $flag "/" $from.secretKey) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if ne $role "worker" }}
  {{- $_ := set $flags "addr" (print ":" $v.ports.grpc) }}
  {{- $shards := list }}
  {{- range $v.shards }}{{ $shards = append $shards (print .name "=:" .port) }}{{ end }}
  {{- $_ := set $ifSet "shard" (join "," $shards) }}
  {{- $_ := set $flags "reflection" $v.reflection }}
  {{- /* 0 is a cap too. */}}
  {{- if not (kindIs "invalid" $v.ovh.maxSpend) }}
    {{- $_ := set $flags "max-spend" $v.ovh.maxSpend }}
  {{- end }}
  {{- $_ := set $flags "admin-addr" (print (empty $v.admin.secretName | ternary "127.0.0.1" "") ":" $v.ports.admin) }}
  {{- with $v.admin.secretName }}
    {{- $_ := set $secrets "admin" (list . $v.admin.secretKey $v.admin.readSecretKey | compact) }}
    {{- $_ := set $flags "admin-token-file" (print "/etc/bigfleet/admin/" $v.admin.secretKey) }}
    {{- with $v.admin.readSecretKey }}
      {{- $_ := set $flags "admin-read-token-file" (print "/etc/bigfleet/admin/" .) }}
    {{- end }}
  {{- end }}
  {{- if $v.tls.enabled }}
    {{- $_ := set $secrets "tls" (list $v.tls.secretName) }}
    {{- $_ := set $flags "tls-cert" "/etc/bigfleet/tls/tls.crt" }}
    {{- $_ := set $flags "tls-key" "/etc/bigfleet/tls/tls.key" }}
    {{- if $v.tls.mtls }}
      {{- $_ := set $flags "tls-ca" "/etc/bigfleet/tls/ca.crt" }}
      {{- $_ := set $flags "tls-check-shard-id" $v.tls.checkShardId }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if eq $role "api" }}
  {{- $_ := set $flags "shutdown-delay" (print $v.api.shutdownDelaySeconds "s") }}
{{- else }}
  {{- $_ := set $flags "concurrency" $v.worker.concurrency }}
  {{- $_ := set $flags "reconcile-interval" $v.reconcileInterval }}
{{- end }}

{{- if and (ne $role "api") (eq $backend "ovh") }}
  {{- $_ := set $ifSet "image" $v.ovh.image }}
  {{- $_ := set $ifSet "key-name" $v.ovh.keyName }}
  {{- $_ := set $flags "network" $v.ovh.network }}
  {{- $_ := set $flags "bootstrap-hook" $v.ovh.bootstrapHook }}
  {{- $_ := set $flags "readiness" $v.readiness }}
  {{- $_ := set $secrets "openstack" (list $v.openstack.secretName) }}
  {{- $_ := set $flags "os-credentials" "/etc/bigfleet/openstack" }}
  {{- $_ := set $secrets "ssh" (list $v.ssh.secretName) }}
  {{- $keys := list }}
  {{- range prepend ($v.ssh.oldSecretKeys | default list) $v.ssh.secretKey }}
  {{- $keys = append $keys (print "/etc/bigfleet/ssh/" .) }}
  {{- end }}
  {{- $_ := set $flags "ssh-key" (join "," $keys) }}
  {{- $_ := set $flags "ssh-user" $v.ssh.user }}
  {{- $_ := set $flags "ssh-port" $v.ssh.port }}
  {{- with $v.kubeconfigs.secretName }}
    {{- $_ := set $secrets "kubeconfigs" (list .) }}
    {{- $_ := set $flags "kubeconfig-dir" "/etc/bigfleet/kubeconfigs" }}
  {{- end }}
  {{- if $v.baseUserData.content }}
    {{- $_ := set $flags "base-user-data" "/etc/bigfleet/base-user-data/base-user-data" }}
    {{- $source := dict "name" (print (include "ovh.fullname" $) "-base-user-data") }}
    {{- $_ := set $volumes "base-user-data" (dict "configMap" $source) }}
  {{- end }}
{{- end }}

{{- range $flag, $value := $ifSet }}
  {{- if $value }}{{ $_ := set $flags $flag $value }}{{ end }}
{{- end }}

{{- /* Each is a Secret's name, then the keys to show if not all: one Secret may serve several roles. */}}
{{- range $name, $secret := $secrets }}
  {{- $source := dict "secretName" (first $secret) "defaultMode" 0440 }}
  {{- range rest $secret }}
    {{- $_ := set $source "items" (append ($source.items | default list) (dict "key" . "path" .)) }}
  {{- end }}
  {{- $_ := set $volumes $name (dict "secret" $source) }}
{{- end }}
{{- range $flag, $value := $flags }}{{ $_ := set $flags $flag (toString $value) }}{{ end }}
{{- dict "flags" $flags "volumes" $volumes | toJson }}
{{- end }}
