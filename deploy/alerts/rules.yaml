# Prometheus's alerting rules for the metrics of `kubectl cp-health -o prometheus` and of the guard.
# They assume that cp-health runs every minute or two. See docs/alerts.md.
groups:
  - name: kubectl-cp-health
    rules:
      # One alert for each cause. A node that restarts is back within the five minutes.
      - alert: ControlPlaneFault
        expr: kubectl_cp_findings{severity="error", check!~"etcd.quorum|etcd.alarm|etcd.cluster-id|etcd.data"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.check }} on {{ $labels.subject }}"
          description: Run kubectl cp-health for the cause and the next step.

      # These stop writes or lose data, and no maintenance causes them.
      - alert: ControlPlaneDataAtRisk
        expr: kubectl_cp_findings{severity="error", check=~"etcd.quorum|etcd.alarm|etcd.cluster-id|etcd.data"} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.check }}"
          description: Remove no member. Run kubectl cp-health --ssh --bundle FILE, and follow its next step.

      # A verdict that goes back and forth between Unhealthy and Unknown would reset the alert above each time.
      - alert: ControlPlaneNotHealthy
        expr: kubectl_cp_status{status="Healthy"} == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }} has not been seen to be healthy for 15 minutes"
          description: Either it is broken, or the check cannot see it. Run kubectl cp-health.

      - alert: ControlPlaneWarning
        expr: >-
          kubectl_cp_findings{severity="warning",
          check!~"certificate.expiry|etcd.size|backup.failed|backup.overdue"} > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.check }} on {{ $labels.subject }}"
          description: Nothing fails yet. Run kubectl cp-health for the next step.

      # A control plane of one node never had any tolerance, and so stays quiet.
      - alert: ControlPlaneLostFaultTolerance
        expr: kubectl_cp_fault_tolerance == 0 and max_over_time(kubectl_cp_fault_tolerance[7d]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }} can take no further failure"
          description: Restart no control-plane node until the missing one is back or replaced.

      - alert: ControlPlaneCertificateExpiring
        expr: kubectl_cp_certificate_expiry_timestamp_seconds - time() < 21 * 86400 >= 3 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: a certificate on {{ $labels.node }} expires within 21 days"
          description: Renew it with kubectl cp-rollout --expired --certs-within 30d.

      - alert: ControlPlaneCertificateExpiring
        expr: kubectl_cp_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: a certificate on {{ $labels.node }} expires within 3 days, or has expired"
          description: Renew it with kubectl cp-rollout --expired --certs-within 30d.

      # The finding also covers a managed cluster, which shows neither members nor a quota.
      - alert: EtcdFillingUp
        expr: kubectl_cp_findings{check="etcd.size"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: the database is over 80% of its quota on {{ $labels.subject }}"
          description: kubectl cp-health --deep names what fills it.

      - alert: EtcdFullSoon
        expr: >-
          kubectl_cp_etcd_db_size_bytes / kubectl_cp_etcd_quota_bytes > 0.95
          or (kubectl_cp_etcd_db_size_bytes / kubectl_cp_etcd_quota_bytes > 0.5
          and predict_linear(kubectl_cp_etcd_db_size_bytes[4h], 4 * 3600) > kubectl_cp_etcd_quota_bytes)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: etcd on {{ $labels.member }} is nearly full, or will be within 4 hours"
          description: At its quota etcd refuses writes. kubectl cp-health --deep names what fills it.

      - alert: ControlPlaneBackupMissing
        expr: kubectl_cp_findings{check=~"backup.failed|backup.overdue"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.check }}"
          description: Read the log of the backup's job.

      # The node exporter goes on serving a file that is no longer written.
      - alert: ControlPlaneCheckStale
        expr: time() - kubectl_cp_checked_timestamp_seconds > 15 * 60
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }} was last checked over 15 minutes ago"
          description: Every other alert on it rests on that check. See why kubectl cp-health no longer runs.

      # A run that fails before it has a report leaves an empty file.
      - alert: ControlPlaneCheckMissing
        expr: >-
          max by (cluster, namespace) (max_over_time(kubectl_cp_checked_timestamp_seconds[1d]))
          unless max by (cluster, namespace) (kubectl_cp_checked_timestamp_seconds)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The metrics of {{ $labels.cluster }} have gone"
          description: Unless it was deleted, see why kubectl cp-health no longer reports on it.

  - name: kubectl-cp-guard
    rules:
      - alert: GuardHasNoLeader
        expr: max without (instance, pod) (kubectl_cp_guard_leader) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of the guard runs handovers
          description: Evictions of the pods that it guards wait until one does. Read its log.

      - alert: GuardHandoverNearDeadline
        expr: kubectl_cp_guard_near_deadline > 0
        labels:
          severity: critical
        annotations:
          summary: A pod's handover has used four fifths of the time that a drain waits
          description: Its node may be deleted before its data has moved. See the workload's events.

      # The counter has no series until the first failure, and increase() does not count that one.
      - alert: GuardHandoverFailed
        expr: >-
          increase(kubectl_cp_guard_handovers_total{result="failed"}[15m]) > 0
          or (kubectl_cp_guard_handovers_total{result="failed"} > 0
          unless kubectl_cp_guard_handovers_total{result="failed"} offset 15m)
        labels:
          severity: warning
        annotations:
          summary: A handover has failed
          description: The event HandoverFailed on its workload says why.

      - alert: GuardBudgetsFailing
        expr: kubectl_cp_guard_budgets_failing > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The guard cannot write its PodDisruptionBudgets in a namespace
          description: While the guard is down, nothing holds an eviction there. Check its rights.

      - alert: GuardCertificateExpiring
        expr: kubectl_cp_guard_certificate_expiry_timestamp_seconds > 0 < time() + 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The guard's certificate expires within 7 days
          description: Once it has, the apiserver cannot call the guard. Read its log.
