# For `promtool test rules`. Each case has series that must alert beside series that must not, and asks which fire.
rule_files: [../rules.yaml]
evaluation_interval: 1m
tests:
  - name: a fault alerts unless it passes, and lost quorum alerts at once
    interval: 1m
    input_series:
      - series: 'kubectl_cp_findings{cluster="down", check="node.down", severity="error", subject="cp2"}'
        values: 1x20
      - series: 'kubectl_cp_findings{cluster="restart", check="component.down", severity="error", subject="cp2"}'
        values: 1x3 stale
      - series: 'kubectl_cp_findings{cluster="lost", check="etcd.quorum", severity="error", subject="etcd"}'
        values: 1x20
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="ControlPlaneDataAtRisk", cluster="lost"}', value: 1}
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="ControlPlaneDataAtRisk", cluster="lost"}', value: 1}
          - {labels: '{alertname="ControlPlaneFault", cluster="down"}', value: 1}

  - name: a cluster that is not seen to be healthy
    interval: 1m
    input_series:
      - series: 'kubectl_cp_status{cluster="unseen", status="Healthy"}'
        values: 0x20
      - series: 'kubectl_cp_status{cluster="well", status="Healthy"}'
        values: 1x20
      - series: 'kubectl_cp_status{cluster="well", status="Unknown"}'
        values: 0x20
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="ControlPlaneNotHealthy", cluster="unseen"}', value: 1}

  - name: each warning has one alert
    interval: 1m
    input_series:
      - series: 'kubectl_cp_findings{cluster="even", check="etcd.even-count", severity="warning", subject="etcd"}'
        values: 1x70
      - series: 'kubectl_cp_findings{cluster="full", check="etcd.size", severity="warning", subject="etcd"}'
        values: 1x70
      - series: 'kubectl_cp_findings{cluster="old", check="backup.overdue", severity="warning", subject="control-plane"}'
        values: 1x70
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="ControlPlaneWarning", cluster="even"}', value: 1}
          - {labels: '{alertname="EtcdFillingUp", cluster="full"}', value: 1}
          - {labels: '{alertname="ControlPlaneBackupMissing", cluster="old"}', value: 1}

  - name: tolerance that was lost, and tolerance that never was
    interval: 1m
    input_series:
      - series: 'kubectl_cp_fault_tolerance{cluster="three"}'
        values: 1x5 0x40
      - series: 'kubectl_cp_fault_tolerance{cluster="one"}'
        values: 0x45
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples: []
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ControlPlaneLostFaultTolerance", cluster="three"}', value: 1}

  - name: certificates with 1, 10 and 100 days left
    interval: 1m
    input_series:
      - series: 'kubectl_cp_certificate_expiry_timestamp_seconds{cluster="day"}'
        values: 86400x5
      - series: 'kubectl_cp_certificate_expiry_timestamp_seconds{cluster="days"}'
        values: 864000x5
      - series: 'kubectl_cp_certificate_expiry_timestamp_seconds{cluster="months"}'
        values: 8640000x5
    promql_expr_test:
      - expr: 'count by (alertname, cluster, severity) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="ControlPlaneCertificateExpiring", cluster="day", severity="critical"}', value: 1}
          - {labels: '{alertname="ControlPlaneCertificateExpiring", cluster="days", severity="warning"}', value: 1}

  - name: a database that is full, one that grows fast, and one that is steady
    interval: 1m
    input_series:
      - series: 'kubectl_cp_etcd_db_size_bytes{cluster="full"}'
        values: 960x60
      - series: 'kubectl_cp_etcd_quota_bytes{cluster="full"}'
        values: 1000x60
      - series: 'kubectl_cp_etcd_db_size_bytes{cluster="growing"}'
        values: 500+3x60
      - series: 'kubectl_cp_etcd_quota_bytes{cluster="growing"}'
        values: 1000x60
      - series: 'kubectl_cp_etcd_db_size_bytes{cluster="steady"}'
        values: 700x60
      - series: 'kubectl_cp_etcd_quota_bytes{cluster="steady"}'
        values: 1000x60
      - series: 'kubectl_cp_etcd_db_size_bytes{cluster="new"}'
        values: 10+5x60
      - series: 'kubectl_cp_etcd_quota_bytes{cluster="new"}'
        values: 1000x60
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="EtcdFullSoon", cluster="full"}', value: 1}
          - {labels: '{alertname="EtcdFullSoon", cluster="growing"}', value: 1}

  - name: a check that has stopped, and one whose metrics have gone
    interval: 1m
    input_series:
      - series: 'kubectl_cp_checked_timestamp_seconds{cluster="running"}'
        values: 0+60x40
      - series: 'kubectl_cp_checked_timestamp_seconds{cluster="stopped"}'
        values: 0x40
      - series: 'kubectl_cp_checked_timestamp_seconds{cluster="gone"}'
        values: 0+60x5 stale
    promql_expr_test:
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - expr: 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ControlPlaneCheckStale", cluster="stopped"}', value: 1}
          - {labels: '{alertname="ControlPlaneCheckMissing", cluster="gone"}', value: 1}

  - name: a guard without a leader
    interval: 1m
    input_series:
      - series: 'kubectl_cp_guard_leader{job="led", pod="a"}'
        values: 1x10
      - series: 'kubectl_cp_guard_leader{job="led", pod="b"}'
        values: 0x10
      - series: 'kubectl_cp_guard_leader{job="unled", pod="a"}'
        values: 0x10
    promql_expr_test:
      - expr: 'count by (alertname, job) (ALERTS{alertstate="firing"})'
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="GuardHasNoLeader", job="unled"}', value: 1}

  - name: the first handover that fails, and a later one
    interval: 1m
    input_series:
      - series: 'kubectl_cp_guard_handovers_total{job="first", result="failed"}'
        values: _x25 1x30
      - series: 'kubectl_cp_guard_handovers_total{job="later", result="failed"}'
        values: 1x25 2x30
      - series: 'kubectl_cp_guard_handovers_total{job="long-ago", result="failed"}'
        values: 3x55
      - series: 'kubectl_cp_guard_handovers_total{job="well", result="done"}'
        values: 1+1x55
    promql_expr_test:
      - expr: 'count by (alertname, job) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GuardHandoverFailed", job="first"}', value: 1}
          - {labels: '{alertname="GuardHandoverFailed", job="later"}', value: 1}
      - expr: 'count by (alertname, job) (ALERTS{alertstate="firing"})'
        eval_time: 50m
        exp_samples: []

  - name: the guard's deadline, budgets and certificate
    interval: 1m
    input_series:
      - series: 'kubectl_cp_guard_near_deadline{job="late"}'
        values: 1x20
      - series: 'kubectl_cp_guard_near_deadline{job="well"}'
        values: 0x20
      - series: 'kubectl_cp_guard_budgets_failing{job="denied"}'
        values: 1x20
      - series: 'kubectl_cp_guard_budgets_failing{job="well"}'
        values: 0x20
      - series: 'kubectl_cp_guard_certificate_expiry_timestamp_seconds{job="expiring"}'
        values: 86400x20
      - series: 'kubectl_cp_guard_certificate_expiry_timestamp_seconds{job="well"}'
        values: 8640000x20
      - series: 'kubectl_cp_guard_certificate_expiry_timestamp_seconds{job="starting"}'
        values: 0x20
    promql_expr_test:
      - expr: 'count by (alertname, job) (ALERTS{alertstate="firing"})'
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="GuardHandoverNearDeadline", job="late"}', value: 1}
          - {labels: '{alertname="GuardBudgetsFailing", job="denied"}', value: 1}
          - {labels: '{alertname="GuardCertificateExpiring", job="expiring"}', value: 1}
