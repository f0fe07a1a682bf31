# For "promtool test rules". test_metrics.py also runs the rules on what a real dashboard serves.
rule_files: [../../../examples/prometheus-alerts.yml]
tests:
  - name: a dashboard that is down, or that nobody scrapes
    input_series:
      - {series: 'up{job="pg_recurring"}', values: 1x9 0x9 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 16m, exp_samples: [{value: 1}]}
      - {expr: 'count(ALERTS{alertname="RecurringUnreachable", alertstate="firing"})', eval_time: 30m, exp_samples: [{value: 1}]}
