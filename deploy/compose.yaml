# A pool on one machine, on the fake cloud: Redis, a front end and two workers.
#
#   docker compose -f deploy/compose.yaml up --build --detach
#   docker compose -f deploy/compose.yaml exec api bigfleet-ovh status
#
# docs/install.md says what to add for a real cloud.
name: bigfleet-ovh

x-container: &container
  build:
    context: ..
    args: [BUILD_COMMIT]
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-provider: &provider
  <<: *container
  environment:
    BIGFLEET_OVH_REDIS_URL: unix:///run/bigfleet-ovh/redis.sock
  depends_on:
    redis: {condition: service_healthy}
  volumes: ["socket:/run/bigfleet-ovh"]
  # A call in flight gets 35 s to finish.
  stop_grace_period: 45s

services:
  redis:
    <<: *container
    entrypoint: [redis-server]
    # It needs no password: it is on no network, and only the pool has its socket.
    command: [--port, "0", --unixsocket, /run/bigfleet-ovh/redis.sock, --unixsocketperm, "600",
              --dir, /var/lib/bigfleet-ovh, --appendonly, "yes", --appendfsync, always]
    volumes: ["state:/var/lib/bigfleet-ovh", "socket:/run/bigfleet-ovh"]
    network_mode: none
    healthcheck:
      test: [CMD, redis-cli, -s, /run/bigfleet-ovh/redis.sock, ping]
      interval: 2s

  api:
    <<: *provider
    command: [--role=api]
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:9090:9090"]

  worker:
    <<: *provider
    command: [--role=worker]
    deploy: {replicas: 2}

volumes:
  state: {}
  socket: {}
