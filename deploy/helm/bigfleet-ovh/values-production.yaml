# Add your own values to these: redis.url or urlFrom, redis.password.secretName, sealing.secretName, tls.secretName,
# the offerings and the cloud's.
mode: production

tls: {enabled: true, mtls: true}

# It admits shards of this namespace; networkPolicy.shards names others.
networkPolicy: {enabled: true}

metrics:
  prometheusScrape: false
  serviceMonitor: {enabled: true}
  alerts: {enabled: true}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
