# Prometheus rules for bigfleet-ovh. Their tests are in deploy/monitoring/alerts_test.yaml.
#
# An installation is one `namespace` and `job`. Every front end reports the same fleet gauges, so
# rules take their max; each process counts its own work, so rules take the counters' sum.
groups:
  - name: bigfleet-ovh
    rules:
      - alert: BigfleetOvhDown
        # Only front ends report `workers`. A day after the last one, the second half takes over.
        expr: |
          (
            group by (namespace, job) (last_over_time(bigfleet_ovh_workers[1d]))
            unless group by (namespace, job) (bigfleet_ovh_workers)
            unless group by (namespace, job) (bigfleet_ovh_store_ready == 0)
          )
          or absent_over_time(bigfleet_ovh_workers[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No front end reports the fleet, so shards may have no provider.
          description: Check that a process with --role=all or --role=api runs, and that it is scraped.

      - alert: BigfleetOvhStoreUnavailable
        expr: min by (namespace, job) (bigfleet_ovh_store_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process cannot use the store, so it serves no call and runs no step.
          description: Its /readyz says why.

      - alert: BigfleetOvhNoWorker
        expr: max by (namespace, job) (bigfleet_ovh_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, so calls are accepted and nothing is done.
          description: Start a process with --role=worker or --role=all.

      - alert: BigfleetOvhMassLoss
        expr: max by (namespace, job) (bigfleet_ovh_stuck{reason="mass-loss"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Many servers look lost at once, and healing has stopped.
          description: Check the project in the cloud's console, then run `bigfleet-ovh stuck`.

      - alert: BigfleetOvhCallsFailing
        # The other codes are answers about the call, and no fault of the provider's.
        expr: |
          sum by (namespace, job) (
            rate(bigfleet_ovh_grpc_requests_total{code=~"Internal|Unavailable|DeadlineExceeded"}[5m])
          )
          / sum by (namespace, job) (rate(bigfleet_ovh_grpc_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the shards' calls fail."
          description: Each has a log line with msg=rpc and its error.

      - alert: BigfleetOvhNeedsAttention
        # The reasons that are left out have alerts of their own, or are an operator's doing.
        expr: |
          max by (namespace, job, reason) (
            bigfleet_ovh_stuck{reason!~"mass-loss|no-worker|loop-overdue|held|paused|by-operator"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Machines or servers need attention for {{ $labels.reason }}: {{ $value }}."
          description: "`bigfleet-ovh stuck` gives the cause and the next step."

      - alert: BigfleetOvhOperationsFailing
        # A failed machine is often recycled within minutes, so it never stays stuck long enough to be seen above.
        expr: |
          sum by (namespace, job, workflow) (increase(bigfleet_ovh_operations_total{outcome="error"}[30m]))
          / sum by (namespace, job, workflow) (increase(bigfleet_ovh_operations_total[30m])) > 0.25
          and sum by (namespace, job, workflow) (increase(bigfleet_ovh_operations_total{outcome="error"}[30m])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.workflow }} operations fail."
          description: Run `bigfleet-ovh stuck`, or search the log for "operation failed".

      - alert: BigfleetOvhQueueBehind
        expr: |
          max by (namespace, job) (bigfleet_ovh_queue_oldest_ready_seconds) > 60
          and max by (namespace, job) (bigfleet_ovh_workers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A due operation has waited {{ $value | humanizeDuration }} for a worker.
          description: If `bigfleet-ovh workers` shows them full, add workers or raise --concurrency.

      - alert: BigfleetOvhShardFenced
        expr: sum by (namespace, job) (rate(bigfleet_ovh_grpc_requests_total{code="FailedPrecondition"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shard keeps sending stale fencing tokens.
          description: Stop the older of two shards with one id. If one lost its epoch, run `bigfleet-ovh reset-fence`.

      - alert: BigfleetOvhRateLimited
        expr: sum by (namespace, job, service) (rate(bigfleet_ovh_rate_limited_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} keeps answering 429."
          description: Lower --cloud-rate, or find the project's other API clients.

      - alert: BigfleetOvhWorkersDying
        # One crash makes many take-overs at once, so this asks how long they go on and not how many there are.
        expr: sum by (namespace, job) (rate(bigfleet_ovh_takeovers_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Workers keep losing their leases.
          description: Look for restarts, starved processors and a slow Redis.

      - alert: BigfleetOvhReconcilerFailing
        expr: |
          sum by (namespace, job) (rate(bigfleet_ovh_reconcile_total{outcome="error"}[15m])) > 0
          unless sum by (namespace, job) (rate(bigfleet_ovh_reconcile_total{outcome="success"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records and servers are not being compared, so lost and stray servers go unseen.
          description: The leader's log says why; `bigfleet-ovh workers` names the leader.

      - alert: BigfleetOvhLoopOverdue
        # With no worker alive, overdue loops count under no-worker, which has an alert of its own.
        expr: max by (namespace, job) (bigfleet_ovh_stuck{reason="loop-overdue"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Background loops keep failing, or are late: {{ $value }}."
          description: "`bigfleet-ovh stuck` says which, and why."

      - alert: BigfleetOvhPricesStale
        expr: |
          sum by (namespace, job) (rate(bigfleet_ovh_price_refresh_total{outcome="error"}[3h])) > 0
          unless sum by (namespace, job) (rate(bigfleet_ovh_price_refresh_total{outcome="success"}[3h])) > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: The price catalogue cannot be fetched, so shards choose by old prices.
          description: Search the leader's log for "prices stay as they are".

      - alert: BigfleetOvhPanicked
        expr: sum by (namespace, job) (increase(bigfleet_ovh_panics_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A call or a step met a bug, which was contained.
          description: Please report the log line with msg=panic.

      - alert: BigfleetOvhLeftWaiting
        expr: max by (namespace, job, reason) (bigfleet_ovh_stuck{reason=~"held|paused"}) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: Machines have been {{ $labels.reason }} for hours.
          description: "`bigfleet-ovh audit` says by whom and why; `release` or `resume` ends it."

      - alert: BigfleetOvhSlotsWithdrawn
        expr: max by (namespace, job, offering) (bigfleet_ovh_withdrawn_slots) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Free slots of {{ $labels.offering }} are not offered: {{ $value }}."
          description: "`bigfleet-ovh offerings` says whether failures, the quota or --max-spend are the cause."
