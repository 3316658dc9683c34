# promtool test rules deploy/monitoring/alerts_test.yaml
#
# Samples are a minute apart. Where a test has two jobs, `ovh` is in trouble and `well` must stay quiet.
rule_files:
  - ../helm/bigfleet-ovh/files/alerts.yaml

tests:
  - name: the last front end to go is missed, though workers and another installation go on
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_workers{job="ovh",instance="a"}', values: 1x5 stale}
      - {series: 'bigfleet_ovh_store_ready{job="ovh",instance="worker"}', values: 1x20}
      - {series: 'bigfleet_ovh_workers{job="well",instance="a"}', values: 1x5 stale}
      - {series: 'bigfleet_ovh_workers{job="well",instance="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: BigfleetOvhDown, exp_alerts: []}
      - eval_time: 12m
        alertname: BigfleetOvhDown
        exp_alerts:
          - exp_labels: {severity: critical, job: ovh}
            exp_annotations:
              summary: No front end reports the fleet, so shards may have no provider.
              description: Check that a process with --role=all or --role=api runs, and that it is scraped.

  - name: a provider that was never scraped is missed
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_store_ready{job="ovh",instance="worker"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: BigfleetOvhDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No front end reports the fleet, so shards may have no provider.
              description: Check that a process with --role=all or --role=api runs, and that it is scraped.

  - name: a store that stays away raises its own alert alone, and a failover raises none
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_workers{job="ovh"}', values: 1x4 stale}
      - {series: 'bigfleet_ovh_store_ready{job="ovh"}', values: 1x4 0x20}
      - {series: 'bigfleet_ovh_store_ready{job="well"}', values: 1x18 0 0 1x5}
    alert_rule_test:
      - eval_time: 20m
        alertname: BigfleetOvhStoreUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, job: ovh}
            exp_annotations:
              summary: A process cannot use the store, so it serves no call and runs no step.
              description: Its /readyz says why.
      - {eval_time: 20m, alertname: BigfleetOvhDown, exp_alerts: []}

  - name: a pool with no worker raises one alert
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_workers{job="ovh"}', values: 1 0x30}
      - {series: 'bigfleet_ovh_queue_oldest_ready_seconds{job="ovh"}', values: 0+60x30}
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="no-worker"}', values: 5x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: BigfleetOvhNoWorker, exp_alerts: []}
      - eval_time: 4m
        alertname: BigfleetOvhNoWorker
        exp_alerts:
          - exp_labels: {severity: critical, job: ovh}
            exp_annotations:
              summary: No worker is alive, so calls are accepted and nothing is done.
              description: Start a process with --role=worker or --role=all.
      - {eval_time: 30m, alertname: BigfleetOvhQueueBehind, exp_alerts: []}
      - {eval_time: 30m, alertname: BigfleetOvhNeedsAttention, exp_alerts: []}

  - name: a mass loss is told at once
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="mass-loss"}', values: 0 1x20}
    alert_rule_test:
      - eval_time: 2m
        alertname: BigfleetOvhMassLoss
        exp_alerts:
          - exp_labels: {severity: critical, job: ovh}
            exp_annotations:
              summary: Many servers look lost at once, and healing has stopped.
              description: Check the project in the cloud's console, then run `bigfleet-ovh stuck`.
      - {eval_time: 20m, alertname: BigfleetOvhNeedsAttention, exp_alerts: []}

  - name: the provider's errors count as failing calls, and the caller's do not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_grpc_requests_total{job="ovh",method="Create",code="OK"}', values: 0+80x20}
      - {series: 'bigfleet_ovh_grpc_requests_total{job="ovh",method="Create",code="Unavailable"}', values: 0+20x20}
      - {series: 'bigfleet_ovh_grpc_requests_total{job="well",method="Create",code="NotFound"}', values: 0+99x20}
      - {series: 'bigfleet_ovh_grpc_requests_total{job="well",method="Create",code="Internal"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: BigfleetOvhCallsFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: BigfleetOvhCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: ovh}
            exp_annotations:
              summary: 20% of the shards' calls fail.
              description: Each has a log line with msg=rpc and its error.

  - name: stuck machines are counted once however many front ends report them, and not if they soon clear
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_stuck{job="ovh",instance="a",reason="hook-failed"}', values: 3x20}
      - {series: 'bigfleet_ovh_stuck{job="ovh",instance="b",reason="hook-failed"}', values: 3x20}
      - {series: 'bigfleet_ovh_stuck{job="ovh",instance="a",reason="no-stock"}', values: 0x10 9x5 0x5}
      - {series: 'bigfleet_ovh_stuck{job="ovh",instance="a",reason="held"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: BigfleetOvhNeedsAttention, exp_alerts: []}
      - eval_time: 16m
        alertname: BigfleetOvhNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh, reason: hook-failed}
            exp_annotations:
              summary: "Machines or servers need attention for hook-failed: 3."
              description: "`bigfleet-ovh stuck` gives the cause and the next step."

  - name: each finding about shards is told
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="shard-silent"}', values: 1x20}
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="several-shards"}', values: 1x20}
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="shard-not-configuring"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: BigfleetOvhNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh, reason: shard-silent}
            exp_annotations:
              summary: "Machines or servers need attention for shard-silent: 1."
              description: "`bigfleet-ovh stuck` gives the cause and the next step."
          - exp_labels: {severity: warning, job: ovh, reason: several-shards}
            exp_annotations:
              summary: "Machines or servers need attention for several-shards: 1."
              description: "`bigfleet-ovh stuck` gives the cause and the next step."
          - exp_labels: {severity: warning, job: ovh, reason: shard-not-configuring}
            exp_annotations:
              summary: "Machines or servers need attention for shard-not-configuring: 1."
              description: "`bigfleet-ovh stuck` gives the cause and the next step."

  - name: failures must be both several and a large share
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_operations_total{job="ovh",workflow="create",outcome="error"}', values: 0+1x30}
      - {series: 'bigfleet_ovh_operations_total{job="ovh",workflow="create",outcome="success"}', values: 0+1x30}
      - {series: 'bigfleet_ovh_operations_total{job="well",workflow="drain",outcome="error"}', values: 0x10 1x20}
      - {series: 'bigfleet_ovh_operations_total{job="well",workflow="create",outcome="error"}', values: 0+1x30}
      - {series: 'bigfleet_ovh_operations_total{job="well",workflow="create",outcome="success"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: BigfleetOvhOperationsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh, workflow: create}
            exp_annotations:
              summary: 50% of create operations fail.
              description: Run `bigfleet-ovh stuck`, or search the log for "operation failed".

  - name: a queue that stays behind is told, and a burst is not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_workers{job="ovh"}', values: 2x10}
      - {series: 'bigfleet_ovh_queue_oldest_ready_seconds{job="ovh"}', values: 90x10}
      - {series: 'bigfleet_ovh_workers{job="well"}', values: 2x10}
      - {series: 'bigfleet_ovh_queue_oldest_ready_seconds{job="well"}', values: 0x7 90x3}
    alert_rule_test:
      - eval_time: 10m
        alertname: BigfleetOvhQueueBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: A due operation has waited 1m 30s for a worker.
              description: If `bigfleet-ovh workers` shows them full, add workers or raise --concurrency.

  - name: a shard that is fenced again and again is told, and one late call is not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_grpc_requests_total{job="ovh",method="Create",code="FailedPrecondition"}', values: 0+2x20}
      - {series: 'bigfleet_ovh_grpc_requests_total{job="well",method="Create",code="FailedPrecondition"}', values: 0x16 1x4}
    alert_rule_test:
      - eval_time: 20m
        alertname: BigfleetOvhShardFenced
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: A shard keeps sending stale fencing tokens.
              description: Stop the older of two shards with one id. If one lost its epoch, run `bigfleet-ovh reset-fence`.

  - name: lasting 429s name their service
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_rate_limited_total{job="ovh",service="Nova"}', values: 0+3x20}
      - {series: 'bigfleet_ovh_rate_limited_total{job="ovh",service="Keystone"}', values: 0x16 9x4}
    alert_rule_test:
      - eval_time: 20m
        alertname: BigfleetOvhRateLimited
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh, service: Nova}
            exp_annotations:
              summary: Nova keeps answering 429.
              description: Lower --cloud-rate, or find the project's other API clients.

  - name: take-overs that go on are told, and one crash is not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_takeovers_total{job="ovh"}', values: 0+1x40}
      - {series: 'bigfleet_ovh_takeovers_total{job="well"}', values: 0x34 128x6}
    alert_rule_test:
      - eval_time: 40m
        alertname: BigfleetOvhWorkersDying
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: Workers keep losing their leases.
              description: Look for restarts, starved processors and a slow Redis.

  - name: a reconciler that never succeeds is told, and one that sometimes does is not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_reconcile_total{job="ovh",outcome="error"}', values: 0+1x20}
      - {series: 'bigfleet_ovh_reconcile_total{job="ovh",outcome="success"}', values: 7x20}
      - {series: 'bigfleet_ovh_reconcile_total{job="well",outcome="error"}', values: 0+1x20}
      - {series: 'bigfleet_ovh_reconcile_total{job="well",outcome="success"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: BigfleetOvhReconcilerFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: BigfleetOvhReconcilerFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: Records and servers are not being compared, so lost and stray servers go unseen.
              description: The leader's log says why; `bigfleet-ovh workers` names the leader.

  - name: a loop that stays overdue is told, and one that has only just become so is not
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="loop-overdue"}', values: 2x10}
      - {series: 'bigfleet_ovh_stuck{job="well",reason="loop-overdue"}', values: 0x7 1x3}
    alert_rule_test:
      - eval_time: 10m
        alertname: BigfleetOvhLoopOverdue
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: "Background loops keep failing, or are late: 2."
              description: "`bigfleet-ovh stuck` says which, and why."

  - name: prices are stale only after hours with no good fetch
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_price_refresh_total{job="ovh",outcome="error"}', values: 0+1x200}
      - {series: 'bigfleet_ovh_price_refresh_total{job="ovh",outcome="success"}', values: 7x200}
      - {series: 'bigfleet_ovh_price_refresh_total{job="well",outcome="error"}', values: 0+1x200}
      - {series: 'bigfleet_ovh_price_refresh_total{job="well",outcome="success"}', values: 0+1x200}
    alert_rule_test:
      - {eval_time: 2h, alertname: BigfleetOvhPricesStale, exp_alerts: []}
      - eval_time: 200m
        alertname: BigfleetOvhPricesStale
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: The price catalogue cannot be fetched, so shards choose by old prices.
              description: Search the leader's log for "prices stay as they are".

  - name: one panic is told, and then let go
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_panics_total{job="ovh"}', values: 0x4 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: BigfleetOvhPanicked, exp_alerts: []}
      - eval_time: 5m
        alertname: BigfleetOvhPanicked
        exp_alerts:
          - exp_labels: {severity: warning, job: ovh}
            exp_annotations:
              summary: A call or a step met a bug, which was contained.
              description: Please report the log line with msg=panic.
      - {eval_time: 25m, alertname: BigfleetOvhPanicked, exp_alerts: []}

  - name: a hold is let be for four hours
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_stuck{job="ovh",reason="held"}', values: 1x250}
    alert_rule_test:
      - {eval_time: 3h, alertname: BigfleetOvhLeftWaiting, exp_alerts: []}
      - eval_time: 250m
        alertname: BigfleetOvhLeftWaiting
        exp_alerts:
          - exp_labels: {severity: info, job: ovh, reason: held}
            exp_annotations:
              summary: Machines have been held for hours.
              description: "`bigfleet-ovh audit` says by whom and why; `release` or `resume` ends it."

  - name: slots that stay withdrawn name their offering
    interval: 1m
    input_series:
      - {series: 'bigfleet_ovh_withdrawn_slots{job="ovh",offering="ovh-b3-8-gra11"}', values: 7x70}
      - {series: 'bigfleet_ovh_withdrawn_slots{job="ovh",offering="ovh-c3-8-gra11"}', values: 0x50 7x20}
    alert_rule_test:
      - eval_time: 70m
        alertname: BigfleetOvhSlotsWithdrawn
        exp_alerts:
          - exp_labels: {severity: info, job: ovh, offering: ovh-b3-8-gra11}
            exp_annotations:
              summary: "Free slots of ovh-b3-8-gra11 are not offered: 7."
              description: "`bigfleet-ovh offerings` says whether failures, the quota or --max-spend are the cause."
