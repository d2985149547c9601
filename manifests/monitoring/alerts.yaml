# Prometheus alert rules. They assume one gpuyard installation, with every replica scraped.
groups:
- name: gpuyard
  rules:
  - alert: GpuyardNotScheduling
    expr: absent(gpuyard_scheduling == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of gpuyard is scheduling.
      description: Running jobs carry on, but none starts. Read the operator's log, and check that Prometheus reaches it.
  - alert: GpuyardFailing
    expr: sum(increase(gpuyard_failures_total[15m])) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: An error made gpuyard read the cluster afresh.
      description: The operator's log has the error, under "scheduling stopped".
  - alert: GpuyardOutOfTouch
    expr: max(gpuyard_stale_kinds) > 0
    for: 30s
    labels: {severity: critical}
    annotations:
      summary: A watch of gpuyard has gone silent.
      description: Its /healthz names the kind. Check the API server and the operator's rights.
  - alert: GpuyardSlowCycles
    expr: histogram_quantile(0.9, sum by (le) (rate(gpuyard_cycle_seconds_bucket[5m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: One scheduling cycle in ten takes over a second.
      description: Check whether the operator is short of CPU.
  - alert: GpuyardSolverFailing
    expr: |
      sum(increase(gpuyard_solver_seconds_count{outcome="unsolved"}[15m])) >= 5
      and sum(increase(gpuyard_solver_seconds_count{outcome="solved"}[15m])) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The solver answers no reshuffle.
      description: Greedy plans stand, which may stop more jobs than needed. Look for "the solver" in the operator's log.
  - alert: GpuyardPromiseAtRisk
    expr: |
      max by (flavor) (gpuyard_flavor_short_gpus) > 0
      or max by (flavor) (gpuyard_flavor_promised_gpus - gpuyard_flavor_healthy_gpus) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Not all that is promised of {{ $labels.flavor }} can be delivered.
      description: Repair its nodes or lower a quota. kubectl describe resourceflavor {{ $labels.flavor }} says what is short.
  - alert: GpuyardTeamWaitsForNodes
    expr: |
      max by (team) (gpuyard_waiting_jobs{reason=~"WaitingForNodes|WaitingForVictims"}) > 0
      and sum by (team) (gpuyard_team_quota_gpus - gpuyard_team_in_quota_gpus) > 0
      and sum by (team) (increase(gpuyard_decisions_total{action="Start"}[15m])) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Team {{ $labels.team }} has quota left, yet its jobs wait for hardware and none starts.
      description: gpuyard why JOB says what is in the way.
  - alert: GpuyardPodsWontExit
    expr: max(gpuyard_stuck_pods) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pods that were told to stop still hold their GPUs.
      description: Look for Terminating pods, and at their nodes and finalizers.
  - alert: GpuyardReservationInTrouble
    expr: max(gpuyard_reservations{phase="Conflict"}) + max(gpuyard_blocked_reservations) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A reservation is in conflict, or has work in its way.
      description: kubectl get reservations -o wide says which, and why.
  - alert: GpuyardLedgerBehind
    expr: max(gpuyard_ledger_backlog > 0 and resets(gpuyard_ledger_backlog[10m]) == 0)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The ledger's backlog has not shrunk for ten minutes.
      description: Entries wait in the operator's memory, and a restart loses them. Look for "cannot write the ledger" in its log.
  - alert: GpuyardLedgerNotStored
    expr: max(gpuyard_ledger_failing) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Nothing stores the ledger.
      description: History and GPU-hours wait in the leader's memory. gpuyard doctor says what to mend.
  - alert: GpuyardLedgerGap
    expr: max(gpuyard_ledger_gap) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The ledger is losing entries.
      description: Scheduling goes on, and reports will mark the gap. Bring the database back.
  - alert: GpuyardBudgetLow
    expr: |
      max by (team) (0.8 <= gpuyard_budget_spent / gpuyard_budget_amount < 1)
      or max by (team) (gpuyard_budget_people{level="80%"} - ignoring (level) gpuyard_budget_people{level="100%"}) > 0
    for: 1m
    labels: {severity: info}
    annotations:
      summary: Team {{ $labels.team }}, or someone in it, has spent 80% of a budget.
      description: gpuyard status says who, and when it begins anew.
  - alert: GpuyardBudgetSpent
    expr: |
      max by (team) (gpuyard_budget_spent >= gpuyard_budget_amount)
      or max by (team) (gpuyard_budget_people{level="100%"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Team {{ $labels.team }}, or someone in it, has spent a whole budget.
      description: New work only borrows, or waits. gpuyard status says whose, and until when.
  - alert: GpuyardIdleUnwatched
    expr: max(gpuyard_prometheus_failing) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: gpuyard can't read idle GPUs from Prometheus.
      description: All GPUs count as busy. Check --prometheus-url.
