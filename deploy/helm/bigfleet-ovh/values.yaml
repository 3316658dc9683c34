# The Go provider's values keep their names. With no region and no backend, this serves a fake cloud.
# docs/install.md lists the combinations that the chart refuses.

# simple: one pod, with Redis inside it, on a volume.
# production: front ends and workers, on your Redis. Start from values-production.yaml.
mode: simple

# No image is published: build the Dockerfile, and name yours.
image:
  repository: bigfleet-ovh
  tag: ""  # The chart's appVersion, if empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Objects are named RELEASE-bigfleet-ovhcloud, as the Go provider's are, so that an upgrade from
# its chart keeps the Service's address and the volume.
nameOverride: ""
fullnameOverride: ""

# Names this installation and marks its servers; ovh-public, if empty. Never change it.
provider: ""
region: ""  # Such as GRA11.
regionB: ""  # The second region of the default offerings.
ovhBackend: auto  # ovh, fake, or auto: real when a region is set.

ovh:
  image: ""
  keyName: ""
  network: Ext-Net  # The project's default, if empty.
  eurToUSD: null  # A fixed rate, in place of the ECB's daily one.
  maxSpend: null  # The most that all servers may cost, in USD an hour.
  bootstrapHook: /opt/bigfleet/bootstrap
  seedCount: null  # In place of offerings: this many slots, over four flavors. The fake has 32.
  reuseDisks: false  # Lets a drained server take its disk into another cluster.

# The real backend needs these, or ovh.seedCount. `bigfleet-ovh init` writes them.
offerings:
  content: ""  # --set-file offerings.content=offerings.json
  files: {}  # Name: text, of each user_data file that the offerings name.
baseUserData:
  content: ""
reconcileInterval: 2m
readiness: auto  # Or hook, which trusts exit statuses as the Go provider does.

# Front ends get none of these three Secrets.
openstack:
  secretName: ""  # Its keys are the OS_* variables. A change is used at the next sign-in.
ssh:
  secretName: ""
  secretKey: id_ed25519
  oldSecretKeys: []  # Other keys of that Secret, for the servers that still have an earlier key pair.
  user: ubuntu
  port: 22
kubeconfigs:
  secretName: ""  # A key for each cluster's id.

ports:
  grpc: 9000
  metrics: 9090
  admin: 9091
# For several shards that have no certificates of their own. Each gets a port, and the Service FULLNAME-NAME, which
# listens on ports.grpc. Machines that no shard ever moved go to the first shard. docs/install.md has an example.
shards: []
#  - name: bigfleet-shard-0  # The shard's id, which is its pod's name.
#    port: 9001
#    peers: [...]  # Optional. NetworkPolicy peers for this port, in place of networkPolicy.shards.
#    annotations: {}  # Optional. For this Service, on top of service.annotations.
# The real backend needs all three of enabled, secretName and mtls. `bigfleet-ovh init` makes the files.
tls:
  enabled: false
  secretName: ""  # With tls.crt and tls.key. A change is used by the next connection.
  mtls: false  # Admits only shards whose certificates the Secret's ca.crt signed.
  checkShardId: true
# Lets the real backend use a Redis with no password, and serve with no mutual TLS.
# The second also needs networkPolicy.enabled, with the shards named in networkPolicy.shards.
allowUnauthenticated: false
reflection: true

# With no token of yours, each pod makes its own, which commands under kubectl exec find.
# With yours, the admin port has a Service.
admin:
  secretName: ""
  secretKey: token
  readSecretKey: ""  # A second token, which may only read.

# Seals join secrets in Redis. The first key seals, and any opens. Simple mode makes its own.
sealing:
  secretName: ""
  secretKeys: [key]

# Simple mode only.
replicaCount: 1
state:
  enabled: true
  path: /var/lib/bigfleet-ovhcloud/state.json  # The volume is mounted on its folder.
  persistence:
    enabled: true
    storageClass: ""
    accessModes: [ReadWriteOnce]
    size: 1Gi
  # Lets the real backend run with no volume. Losing the pod then loses calls in flight and fence marks.
  acceptLoss: false

# Production mode only.
redis:
  url: ""  # redis://, rediss:// or redis+sentinel://host:port,host:port/primary-name, with no password.
  urlFrom: {secretName: "", secretKey: url}  # In its place, for a URL that holds Sentinel's password.
  password: {secretName: "", secretKey: password}
  ca: {secretName: "", secretKey: ca.crt}
  # Acknowledge nothing that fewer replicas have. If null: 1 where Sentinel knows a replica, and otherwise 0.
  minReplicas: null
  allowLossy: false  # Accepts a Redis that can lose an acknowledged write.
api:
  replicas: 2
  # How long a stopping front end goes on serving, while the Service forgets it.
  shutdownDelaySeconds: 10
  resources: {}  # In place of `resources`.
  extraArgs: []
worker:
  replicas: 2
  concurrency: 128
  resources: {}
  extraArgs: []
  # Needs an adapter that serves the metric; docs/install.md has the rule.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    metric: bigfleet_ovh_queue_depth
    operationsPerWorker: 64

# It carries only gRPC, as do the Services of `shards`, which also take these values.
# Metrics have a Service of their own, inside the cluster.
service:
  type: ClusterIP
  annotations: {}
serviceAccount:
  create: true
  name: ""
  annotations: {}

# Each list holds NetworkPolicy peers. An empty one closes that port.
networkPolicy:
  enabled: false
  # Every pod of this namespace, which is too many without mutual TLS.
  shards:
    - podSelector: {}
  monitoring:
    - namespaceSelector: {}
  operators: []
  egress: []  # NetworkPolicy egress rules. With none, egress is open.

metrics:
  prometheusScrape: true
  # These two need the Prometheus operator.
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  alerts: {enabled: false, labels: {}}

# For every pod. A flag here outranks the values above.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  # ssh runs only for a user in /etc/passwd, and the image has this one.
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
