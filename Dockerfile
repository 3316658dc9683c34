# docker build --build-arg BUILD_COMMIT="$(git rev-parse HEAD)" --tag bigfleet-ovh:0.1.0 .
# scripts/replay-dockerfile runs these steps without an engine, and knows only the forms used here.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# The context has no .git, and --version names the commit.
ARG BUILD_COMMIT
RUN cargo install --locked --path . --root out && strip out/bin/bigfleet-ovh

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates openssh-client redis-server tini \
    && rm -rf /var/lib/apt/lists/*
# ssh refuses to run for a user that /etc/passwd lacks.
RUN echo 'nonroot:x:65532:65532::/nonexistent:/bin/sh' >>/etc/passwd \
    && echo 'nonroot:x:65532:' >>/etc/group \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/bigfleet-ovh /run/bigfleet-ovh
# A store in the container's own layer would go with the container. So no user, not even root, can make the default
# state folder, and the real backend refuses until it is given --state, on a volume, or a Redis.
RUN touch /root/.local
COPY --from=build /src/out/bin/bigfleet-ovh /usr/local/bin/bigfleet-ovh
COPY LICENSE /usr/local/share/doc/bigfleet-ovh/LICENSE
USER 65532:65532
EXPOSE 9000 9090
# ssh's master processes detach, so process 1 has to reap them.
ENTRYPOINT ["tini", "--", "bigfleet-ovh"]
