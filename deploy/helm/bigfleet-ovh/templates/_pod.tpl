{{- /* A role's pod template. Takes (list $ role). */}}
{{- define "ovh.pod" }}
{{- $ := first . }}
{{- $role := last . }}
{{- $v := $.Values }}
{{- $own := get $v $role | default dict }}
{{- $settings := include "ovh.settings" . | fromJson }}
{{- $hasState := and (eq $role "all") $v.state.enabled -}}
metadata:
  labels:
    {{- merge (include "ovh.selector" . | fromYaml) $v.podLabels | toYaml | nindent 4 }}
  annotations:
    checksum/files: {{ list $v.offerings (ternary "" $v.baseUserData (eq $role "api")) | toJson | sha256sum | quote }}
    {{- with $v.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  serviceAccountName: {{ include "ovh.serviceAccount" $ }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- /* A call in flight gets 35 s to finish. */}}
  terminationGracePeriodSeconds: {{ add 45 ($own.shutdownDelaySeconds | default 0) }}
  securityContext: {{ toJson $v.podSecurityContext }}
  {{- range $name, $value := pick $v "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{ $name }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if ne $role "all" }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "ovh.selector" (list $ $role) | nindent 10 }}
    {{- end }}
  {{- end }}
  containers:
    {{- /* The Go provider's name for it, which runbooks use. */}}
    - name: ovhcloud
      image: {{ print $v.image.repository ":" ($v.image.tag | default $.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args:
        {{- /* The Go provider's image, if old values still name it, must stop at this and not serve its fake. */}}
        - --role={{ $role }}
        {{- if eq $role "worker" }}
        - --admin-addr=
        {{- end }}
        {{- range concat $v.extraArgs ($own.extraArgs | default list) }}
        - {{ quote . }}
        {{- end }}
      env:
        {{- range $flag, $value := $settings.flags }}
        - {name: BIGFLEET_OVH_{{ upper $flag | replace "-" "_" }}, value: {{ quote $value }}}
        {{- end }}
        {{- with $v.redis.urlFrom.secretName }}
        - name: BIGFLEET_OVH_REDIS_URL
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: {{ quote $v.redis.urlFrom.secretKey }}}
        {{- end }}
        {{- with $v.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - {name: metrics, containerPort: {{ $v.ports.metrics }}, protocol: TCP}
        {{- if ne $role "worker" }}
        - {name: grpc, containerPort: {{ $v.ports.grpc }}, protocol: TCP}
        - {name: admin, containerPort: {{ $v.ports.admin }}, protocol: TCP}
        {{- range $v.shards }}
        - {name: {{ include "ovh.shardPortName" . }}, containerPort: {{ .port }}, protocol: TCP}
        {{- end }}
        {{- end }}
      {{- /* The port opens after the cloud is checked and Redis has read its files. */}}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      {{- /* Front ends hold calls through a Redis failover, so one must not empty the Service. */}}
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 8
      resources: {{ $own.resources | default $v.resources | toJson }}
      securityContext: {{ toJson $v.securityContext }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $hasState }}
        - {name: state, mountPath: {{ dir $v.state.path | quote }}}
        {{- end }}
        {{- range $name, $_ := $settings.volumes }}
        - {name: {{ $name }}, mountPath: /etc/bigfleet/{{ $name }}, readOnly: true}
        {{- end }}
        {{- with $v.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    {{- /* In memory, since it holds a copy of the SSH key, and the admin token that `kubectl exec` finds. */}}
    - {name: tmp, emptyDir: {medium: Memory}}
    {{- if and $hasState $v.state.persistence.enabled }}
    - {name: state, persistentVolumeClaim: {claimName: {{ include "ovh.fullname" $ }}-state}}
    {{- else if $hasState }}
    - {name: state, emptyDir: {}}
    {{- end }}
    {{- range $name, $source := $settings.volumes }}
    - {{ set $source "name" $name | toJson }}
    {{- end }}
    {{- with $v.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
