name: ci

on:
  push:
    branches: [main]
  pull_request:
  # Advisories appear while the code stands still.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  dev:
    name: ./dev ${{ matrix.verb }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        verb: [test, lint, e2e, package]
    # The lab is Debian 12's OpenStack. It and the packages need root, namespaces and mounts.
    # Guests' disks are overlays, which cannot lie on the container's own, so /var/tmp is a volume.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Trust a checkout that the runner's user owns
        run: git config --system --add safe.directory '*'
      - uses: actions/cache@v4
        with:
          path: |
            /usr/local/cargo/registry
            target/debug
            target/release
          key: ${{ matrix.verb }}-1.95-${{ hashFiles('Cargo.lock') }}
      - if: matrix.verb == 'lint'
        run: rustup component add clippy rustfmt
      - if: matrix.verb == 'e2e' || matrix.verb == 'lint'
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ./dev ${{ matrix.verb }}

  deny:
    name: cargo deny
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-deny --version 0.19.0
      - run: cargo deny --locked check
