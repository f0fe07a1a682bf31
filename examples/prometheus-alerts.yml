# Alert rules for the /metrics of "pg-recurring web". They expect a scrape job named pg_recurring.
groups:
  - name: pg_recurring
    rules:
      - alert: RecurringUnreachable
        expr: up{job="pg_recurring"} == 0 or absent(up{job="pg_recurring"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The dashboard or its database does not answer, so no other rule here can fire.

      - alert: RecurringSeesNothing
        expr: pg_recurring_health_problems{problem="no_access"} > 0
        labels: {severity: critical}
        annotations:
          summary: The dashboard's role sees no owner's jobs. Give it grant_access(role, read_only => true).

      - alert: RecurringWorkIsNotDone
        expr: pg_recurring_health_problems{severity="error", problem!="failed", problem!="no_success"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "recurring.health reports {{ $labels.problem }}. Its rows say what to do."

      - alert: RecurringJobFailed
        expr: pg_recurring_job_last_run_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has failed."

      # For what the rule above cannot see: enqueued runs, and failing jobs past the 500 that have a series.
      # The product with 0 keeps the sum from being absent where there are no jobs.
      - alert: RecurringOtherRunsFailed
        expr: >
          sum by (job, instance) (pg_recurring_health_problems{problem="failed"})
            > sum by (job, instance) (pg_recurring_job_last_run_failed or 0 * pg_recurring_agents_alive)
        labels: {severity: warning}
        annotations:
          summary: Runs have failed that no other alert names. recurring.health lists them.

      - alert: RecurringNeedsALook
        expr: pg_recurring_health_problems{severity="warning", problem!="no_access"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "recurring.health warns of {{ $labels.problem }}. Its rows say what to do."

      # Jobs that fail often but not always are cleared from health by each success.
      - alert: RecurringRunsAreFailing
        expr: >
          pg_recurring_runs_finished{state="failed", window="1h"} > 5
          and ignoring (state) pg_recurring_runs_finished{state="failed", window="1h"}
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

      # Give succeed_within to each job that must not go quiet.
      - alert: RecurringJobHasNotSucceeded
        expr: pg_recurring_job_success_overdue == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has had no success for longer than its succeed_within."
