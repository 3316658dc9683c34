{{- /* What the real backend refuses. The schema could refuse it too, but could not say what to do. */}}
{{- if eq (include "ovh.backend" .) "ovh" }}
{{- $v := .Values }}
{{- $isPool := eq $v.mode "production" }}
{{- $causes := list }}

{{- $extra := dict }}
{{- range concat $v.extraArgs (ternary (concat $v.api.extraArgs $v.worker.extraArgs) list $isPool) }}
  {{- $_ := set $extra (toString . | regexFind "^--?[a-z-]+" | trimAll "-") true }}
{{- end }}
{{- range $v.extraEnv }}
  {{- if hasPrefix "BIGFLEET_OVH_" (toString .name) }}
    {{- $_ := set $extra (trimPrefix "BIGFLEET_OVH_" .name | lower | replace "_" "-") true }}
  {{- end }}
{{- end }}
{{- $valueOfFlag := dict "allow-unauthenticated" "allowUnauthenticated" "tls-ca" "tls.mtls" "addr" "ports.grpc" "shard" "shards" }}
{{- range $flag, $value := $valueOfFlag }}
  {{- if hasKey $extra $flag }}
    {{- $causes = append $causes (printf `extraArgs or extraEnv sets --%s, so the chart cannot tell who is let in.
  Remove it, and set %s.` $flag $value) }}
  {{- end }}
{{- end }}

{{- if not $v.tls.mtls }}
  {{- $gaps := list }}
  {{- if not $v.allowUnauthenticated }}{{ $gaps = append $gaps "allowUnauthenticated is off" }}{{ end }}
  {{- if not $v.networkPolicy.enabled }}{{ $gaps = append $gaps "networkPolicy.enabled is off" }}{{ end }}
  {{- range $v.networkPolicy.shards }}
    {{- if not (include "ovh.isNamedPeer" .) }}
      {{- $gaps = append $gaps (printf "the peer %s admits more than shards" (toJson .)) }}
    {{- end }}
  {{- else }}
    {{- if not $v.shards }}{{ $gaps = append $gaps "networkPolicy.shards is empty" }}{{ end }}
  {{- end }}
  {{- range $shard := $v.shards }}
    {{- range $shard.peers }}
      {{- if not (include "ovh.isNamedPeer" .) }}
        {{- $gaps = append $gaps (printf "the peer %s of the shard %s admits more than shards" (toJson .) $shard.name) }}
      {{- end }}
    {{- end }}
    {{- if not (or $shard.peers $v.networkPolicy.shards) }}
      {{- $gaps = append $gaps (printf "the shard %s has no peers, and networkPolicy.shards is empty" $shard.name) }}
    {{- end }}
  {{- end }}
  {{- if $gaps }}
    {{- $causes = append $causes (printf `With no mutual TLS, whoever reaches the gRPC port can buy servers and run code on them as root. Either:
  - set tls.enabled, tls.mtls and tls.secretName; "bigfleet-ovh init" makes the certificates; or
  - set allowUnauthenticated and networkPolicy.enabled, and in networkPolicy.shards name the shards by their
    pods' labels, their namespace or their addresses.
    Now %s.` (join "; " $gaps)) }}
  {{- end }}
{{- end }}

{{- /* A URL in a Secret may hold a password. The provider refuses it if it does not. */}}
{{- $mayHavePassword := or $v.redis.password.secretName $v.redis.urlFrom.secretName (hasKey $extra "redis-password-file") }}
{{- if and $isPool (not $mayHavePassword) (not $v.allowUnauthenticated) }}
  {{- $causes = append $causes `Redis has no password, and whoever can write to it can redirect join secrets. Either:
  - give it one, in redis.password.secretName or in the URL of redis.urlFrom; or
  - set allowUnauthenticated, if only these pods can reach it.` }}
{{- end }}
{{- if and $isPool (contains "+sentinel://" $v.redis.url) (not $v.allowUnauthenticated) }}
  {{- $causes = append $causes `The Sentinels have no password, and whoever reaches one can name another primary. Either:
  - give them one, and put the URL, with ?sentinel_password=, in the Secret of redis.urlFrom; or
  - set allowUnauthenticated, if only these pods can reach them.` }}
{{- end }}

{{- if not (or $v.offerings.content $v.ovh.seedCount (hasKey $extra "offerings") (hasKey $extra "seed-count")) }}
  {{- $causes = append $causes `Nothing says what shards may buy. Either:
  - run "bigfleet-ovh init", and add --set-file offerings.content=DIR/offerings.json; or
  - set ovh.seedCount, to spread that many slots over four flavors.` }}
{{- end }}

{{- with $causes }}{{ fail (print "these values are not safe on the real backend.\n\n" (join "\n\n" .)) }}{{ end }}
{{- end }}
