# Alert rules for the /metrics of "pg-recurring web". They expect a scrape job named pg_recurring.
groups:
  - name: pg_recurring
    rules:
      - alert: RecurringUnreachable
        expr: up{job="pg_recurring"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The dashboard or its database does not answer, so no other rule here can fire.

      - alert: RecurringWorkIsNotDone
        expr: pg_recurring_health_problems{severity="error", problem!="failed"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "recurring.health reports {{ $labels.problem }}. Its rows say what to do."

      - alert: RecurringJobFailed
        expr: pg_recurring_job_last_run_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.name }} failed."

      # For what the rule above cannot see: enqueued runs, and jobs that have no series of their own.
      - alert: RecurringRunsAreFailing
        expr: >
          pg_recurring_runs_finished{state="failed", window="1h"} > 5
          and pg_recurring_runs_finished{state="failed", window="1h"}
            > ignoring (state) 0.1 * pg_recurring_runs_finished{state="succeeded", window="1h"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs failed in the past hour."

      - alert: RecurringJobsAreBehind
        expr: pg_recurring_jobs_overdue > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs are behind their schedule."

      - alert: RecurringQueueIsSlow
        expr: pg_recurring_queue_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A run in the queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }} for an agent."

      - alert: RecurringRunsStartLate
        expr: pg_recurring_lateness_seconds{percentile="50"} > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Half of the scheduled runs start {{ $value | humanizeDuration }} late, or more."

      # Copy this one for each job that must not go quiet.
      - alert: RecurringBackupIsOld
        expr: time() - pg_recurring_job_last_success_timestamp_seconds{name="nightly-backup"} > 26 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: nightly-backup has not succeeded for 26 hours.
