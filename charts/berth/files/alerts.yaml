groups:
- name: berth
  rules:
  - alert: BerthDown
    expr: absent(berth_ready == 1)
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: No replica of Berth is ready, so new workers and bandwidth pods are blocked.
      runbook_url: RUNBOOK#berthdown
  - alert: BerthGuaranteeBroken
    expr: max by (kind) (berth_audit_findings{kind=~"shared_node|oversold_nic"}) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: An exclusive node is shared, or a NIC is oversold.
      runbook_url: RUNBOOK#berthguaranteebroken
  - alert: BerthNodeClosed
    expr: max by (kind) (berth_audit_findings{kind=~"unreadable_claim|broken_inventory|stale_claim"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A claim or a NIC inventory keeps pods off a node.
      runbook_url: RUNBOOK#berthnodeclosed
  - alert: BerthNodeWithoutInventory
    expr: max(berth_audit_findings{kind="no_inventory"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A new node has reported no NICs, so its autoscaler may add no more nodes for bandwidth pods.
      runbook_url: RUNBOOK#berthnodewithoutinventory
  - alert: BerthPodsRefused
    expr: max(berth_pods_refused) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pods wait for room that only Berth finds lacking. No autoscaler will add it.
      runbook_url: RUNBOOK#berthpodsrefused
  - alert: BerthWorkerWaiting
    expr: max(berth_worker_longest_wait_seconds) > 900
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A worker has had no node for over 15 minutes.
      runbook_url: RUNBOOK#berthworkerwaiting
  - alert: BerthWorkersMissing
    expr: max by (namespace) (berth_workers_missing) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A StatefulSet has not created all of its workers.
      runbook_url: RUNBOOK#berthworkersmissing
  - alert: BerthRequestsFailing
    expr: sum by (route) (rate(berth_requests_total{outcome=~"error|crashed|shed"}[5m])) / sum by (route) (rate(berth_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: More than 5% of calls to Berth fail.
      runbook_url: RUNBOOK#berthrequestsfailing
  - alert: BerthSlow
    expr: histogram_quantile(0.99, sum by (route, le) (rate(berth_request_duration_seconds_bucket[5m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: One call in a hundred to Berth takes over a second.
      runbook_url: RUNBOOK#berthslow
  - alert: BerthCacheStale
    expr: max by (resource) (berth_cache_age_seconds) > 120
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Berth has not heard from the API server.
      runbook_url: RUNBOOK#berthcachestale
  - alert: BerthCertificateExpiring
    expr: min by (certificate) (berth_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: A certificate of Berth's ends within 14 days.
      runbook_url: RUNBOOK#berthcertificateexpiring
  - alert: BerthConfigRejected
    expr: min(berth_config_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Berth's config file is empty, or has a change that Berth rejected.
      runbook_url: RUNBOOK#berthconfigrejected
  - alert: BerthCannotWork
    expr: max by (part) (berth_errors) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Berth is running, but its writes are denied, or it cannot watch the cluster or run one of its tasks.
      runbook_url: RUNBOOK#berthcannotwork
  - alert: BerthSwitchedOff
    expr: max(berth_switched_off) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Berth's emergency switch is on, so nothing keeps workers apart or NICs within their bandwidth.
      runbook_url: RUNBOOK#berthswitchedoff
  - alert: BerthObserving
    expr: max(berth_observing) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Berth is in observe mode, so it enforces nothing.
      runbook_url: RUNBOOK#berthobserving
  - alert: BerthBandwidthNotDelivered
    expr: >-
      min by (node) (berth_agent_enforced) == 0
      or count by (node) (berth_pod_guaranteed_mbps < berth_pod_requested_mbps) > 0
      or count by (node) (berth_pod_receive_guaranteed_mbps < berth_pod_requested_mbps) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A node's agent cannot guarantee the bandwidth that pods request there.
      runbook_url: RUNBOOK#berthbandwidthnotdelivered
