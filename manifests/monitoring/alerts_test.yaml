# promtool test rules alerts_test.yaml
# In each test all is well for 30 minutes, and then it is not.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'gpuyard_scheduling{pod="a"}', values: 1x29 0x30}
  - {series: 'gpuyard_scheduling{pod="b"}', values: 0x60}
  alert_rule_test:
  - {alertname: GpuyardNotScheduling, eval_time: 29m}
  - alertname: GpuyardNotScheduling
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of gpuyard is scheduling.
        description: Running jobs carry on, but none starts. Read the operator's log, and check that Prometheus reaches it.
- interval: 1m
  input_series:
  - {series: 'gpuyard_failures_total', values: 0x29 1+1x30}
  alert_rule_test:
  - {alertname: GpuyardFailing, eval_time: 29m}
  - alertname: GpuyardFailing
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: An error made gpuyard read the cluster afresh.
        description: The operator's log has the error, under "scheduling stopped".
- interval: 1m
  input_series:
  - {series: 'gpuyard_stale_kinds', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardOutOfTouch, eval_time: 29m}
  - alertname: GpuyardOutOfTouch
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: A watch of gpuyard has gone silent.
        description: Its /healthz names the kind. Check the API server and the operator's rights.
- interval: 1m
  input_series:
  - {series: 'gpuyard_cycle_seconds_bucket{le="1.0"}', values: 0+10x29 290x30}
  - {series: 'gpuyard_cycle_seconds_bucket{le="5.0"}', values: 0+10x60}
  - {series: 'gpuyard_cycle_seconds_bucket{le="+Inf"}', values: 0+10x60}
  alert_rule_test:
  - {alertname: GpuyardSlowCycles, eval_time: 29m}
  - alertname: GpuyardSlowCycles
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: One scheduling cycle in ten takes over a second.
        description: Check whether the operator is short of CPU.
- interval: 1m
  input_series:
  - {series: 'gpuyard_solver_seconds_count{outcome="unsolved"}', values: 0+1x60}
  - {series: 'gpuyard_solver_seconds_count{outcome="solved"}', values: 0+1x29 29x30}
  alert_rule_test:
  - {alertname: GpuyardSolverFailing, eval_time: 29m}
  - alertname: GpuyardSolverFailing
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The solver answers no reshuffle.
        description: Greedy plans stand, which may stop more jobs than needed. Look for "the solver" in the operator's log.
- interval: 1m
  input_series:
  - {series: 'gpuyard_flavor_short_gpus{flavor="h100"}', values: 0x29 8x30}
  - {series: 'gpuyard_flavor_promised_gpus{flavor="h100"}', values: 32x60}
  - {series: 'gpuyard_flavor_healthy_gpus{flavor="h100"}', values: 32x60}
  alert_rule_test:
  - {alertname: GpuyardPromiseAtRisk, eval_time: 29m}
  - alertname: GpuyardPromiseAtRisk
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning, flavor: h100}
      exp_annotations:
        summary: Not all that is promised of h100 can be delivered.
        description: Repair its nodes or lower a quota. kubectl describe resourceflavor h100 says what is short.
- interval: 1m
  input_series:
  - {series: 'gpuyard_waiting_jobs{team="vision",reason="WaitingForNodes"}', values: 2x60}
  - {series: 'gpuyard_team_quota_gpus{team="vision",flavor="h100"}', values: 16x60}
  - {series: 'gpuyard_team_in_quota_gpus{team="vision",flavor="h100"}', values: 16x29 8x30}
  - {series: 'gpuyard_decisions_total{team="vision",action="Start"}', values: 3x60}
  alert_rule_test:
  - {alertname: GpuyardTeamWaitsForNodes, eval_time: 29m}
  - alertname: GpuyardTeamWaitsForNodes
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning, team: vision}
      exp_annotations:
        summary: Team vision has quota left, yet its jobs wait for hardware and none starts.
        description: gpuyard why JOB says what is in the way.
- interval: 1m
  input_series:
  - {series: 'gpuyard_stuck_pods', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardPodsWontExit, eval_time: 29m}
  - alertname: GpuyardPodsWontExit
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Pods that were told to stop still hold their GPUs.
        description: Look for Terminating pods, and at their nodes and finalizers.
- interval: 1m
  input_series:
  - {series: 'gpuyard_reservations{phase="Conflict"}', values: 0x60}
  - {series: 'gpuyard_reservations{phase="Active"}', values: 2x60}
  - {series: 'gpuyard_blocked_reservations', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardReservationInTrouble, eval_time: 29m}
  - alertname: GpuyardReservationInTrouble
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: A reservation is in conflict, or has work in its way.
        description: kubectl get reservations -o wide says which, and why.
- interval: 1m
  input_series:
  - {series: 'gpuyard_ledger_backlog', values: 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 3 1 4+1x30}
  alert_rule_test:
  - {alertname: GpuyardLedgerBehind, eval_time: 29m}
  - alertname: GpuyardLedgerBehind
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The ledger's backlog has not shrunk for ten minutes.
        description: Entries wait in the operator's memory, and a restart loses them. Look for "cannot write the ledger" in its log.
- interval: 1m
  input_series:
  - {series: 'gpuyard_ledger_failing', values: 0x20 1x3 0x5 1x30}
  alert_rule_test:
  - {alertname: GpuyardLedgerNotStored, eval_time: 24m}
  - alertname: GpuyardLedgerNotStored
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: Nothing stores the ledger.
        description: History and GPU-hours wait in the leader's memory. gpuyard doctor says what to mend.
- interval: 1m
  input_series:
  - {series: 'gpuyard_ledger_gap', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardLedgerGap, eval_time: 29m}
  - alertname: GpuyardLedgerGap
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: The ledger is losing entries.
        description: Scheduling goes on, and reports will mark the gap. Bring the database back.
- interval: 1m
  input_series:
  - {series: 'gpuyard_budget_spent{team="a"}', values: 79x29 80x30}
  - {series: 'gpuyard_budget_amount{team="a"}', values: 100x60}
  - {series: 'gpuyard_budget_people{team="b", level="80%"}', values: 1x29 2x30}
  - {series: 'gpuyard_budget_people{team="b", level="100%"}', values: 1x60}
  alert_rule_test:
  - {alertname: GpuyardBudgetLow, eval_time: 29m}
  - alertname: GpuyardBudgetLow
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: info, team: a}
      exp_annotations:
        summary: Team a, or someone in it, has spent 80% of a budget.
        description: gpuyard status says who, and when it begins anew.
    - exp_labels: {severity: info, team: b}
      exp_annotations:
        summary: Team b, or someone in it, has spent 80% of a budget.
        description: gpuyard status says who, and when it begins anew.
- interval: 1m
  input_series:
  - {series: 'gpuyard_budget_spent{team="a"}', values: 99x29 100x30}
  - {series: 'gpuyard_budget_amount{team="a"}', values: 100x60}
  - {series: 'gpuyard_budget_people{team="b", level="100%"}', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardBudgetSpent, eval_time: 29m}
  - alertname: GpuyardBudgetSpent
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning, team: a}
      exp_annotations:
        summary: Team a, or someone in it, has spent a whole budget.
        description: New work only borrows, or waits. gpuyard status says whose, and until when.
    - exp_labels: {severity: warning, team: b}
      exp_annotations:
        summary: Team b, or someone in it, has spent a whole budget.
        description: New work only borrows, or waits. gpuyard status says whose, and until when.
- interval: 1m
  input_series:
  - {series: 'gpuyard_prometheus_failing', values: 0x29 1x30}
  alert_rule_test:
  - {alertname: GpuyardIdleUnwatched, eval_time: 29m}
  - alertname: GpuyardIdleUnwatched
    eval_time: 58m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: gpuyard can't read idle GPUs from Prometheus.
        description: All GPUs count as busy. Check --prometheus-url.
