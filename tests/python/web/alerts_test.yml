# For "promtool test rules". test_metrics.py also runs the rules on what a real dashboard serves.
rule_files: [../../../examples/prometheus-alerts.yml]
tests:
  - name: a backup is old once a day and two hours have passed
    interval: 5m
    input_series:
      - {series: 'pg_recurring_job_last_success_timestamp_seconds{name="nightly-backup"}', values: 0x400}
    alert_rule_test:
      - {eval_time: 26h, alertname: RecurringBackupIsOld, exp_alerts: []}
      - eval_time: 27h
        alertname: RecurringBackupIsOld
        exp_alerts:
          - exp_labels: {severity: critical, name: nightly-backup}
            exp_annotations: {summary: "nightly-backup has not succeeded for 26 hours, or never has."}

  - name: a dashboard that is down, or that nobody scrapes
    input_series:
      - {series: 'up{job="pg_recurring"}', values: 1x9 0x9 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 16m, exp_samples: [{value: 1}]}
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 30m, exp_samples: [{value: 1}]}
