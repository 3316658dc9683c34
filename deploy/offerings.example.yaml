# yaml-language-server: $schema=offerings.schema.json
# What the provider offers. docs/configuration.md has every field.

# Only flavor and count are needed. With no region, it is --region.
- flavor: b3-8
  region: GRA11
  count: 20
  # Launched ahead of demand, so that a pod need not wait for a build. You pay for them while they wait.
  warm: 1

# With a name, a flavor and region may appear again. A Savings Plan pays for these five, so they are used first.
- name: plan
  flavor: b3-8
  region: GRA11
  count: 5
  capacity_type: reserved

# Four slots in each zone, which fill evenly.
- flavor: b3-16
  region: EU-WEST-PAR
  count: 4
  availability_zones: [eu-west-par-a, eu-west-par-b, eu-west-par-c]

- flavor: c3-16
  region: GRA11
  count: 10
  # What one replica takes. Without it, a replica fills the machine.
  resources:
    cpu: 2
    memory: 3Gi
  # Kept for the system, and so not allocatable.
  reserved:
    cpu: 250m
    memory: 1Gi
  labels:
    team: batch
  # Added to what is listed, or listed in place of what its Nodes report.
  allocatable:
    hugepages-2Mi: 512Mi
  # A machine is CONFIGURED only once these have gone from its Node.
  startup_taints: [node.cilium.io/agent-not-ready]
  # OpenStack's cloud controller labels the Nodes of a one-zone region so.
  zone: nova

# Private-only nodes in a second region, with their own image and disk.
- flavor: r3-32
  region: EU-WEST-PAR
  count: 6
  availability_zone: eu-west-par-a
  image: Debian 12
  ssh_user: debian
  networks: [nodes, storage]
  ssh_network: nodes
  security_groups: [kubernetes]
  server_group: spread
  # `bigfleet-ovh outdated` shows its servers once they are this old.
  max_age: 30d
  boot_volume:
    size_gb: 100
    type: high-speed

# A GPU server can take over ten minutes to start.
- flavor: l4-90
  region: GRA11
  count: 2
  create_timeout: 20m
