"""Columns that several pages add to a view's own. They name its row as `r`."""

from __future__ import annotations

# The id of the job that has a record's name now. It is NULL if there is none, though the record's job_id stays.
PRESENT_JOB = "(SELECT job_id FROM recurring.jobs j WHERE j.name = r.job AND j.owner = r.owner) AS present_job"
# A role may see rows that it cannot change: the installer sees every owner's, and a read-only role changes none.
MAY_ACT = """
    has_table_privilege('recurring.jobs', 'UPDATE')
    AND pg_has_role(to_regrole(quote_ident(owner)), 'USAGE') IS NOT FALSE AS may_act
"""
RUN_COLUMNS = """
    run_id, job_id, job, owner, key, state, origin, attempt, scheduled_for, duration, waiting_for, retried_as,
    dismissed, left(coalesce(handler, sql), 200) AS action,
    left(coalesce(split_part(error, chr(10), 1), result::text, output), 200) AS remark
"""
SKIP_COLUMNS = "job_id, job, owner, first_occurrence, last_occurrence, reason"
PROBLEM_COLUMNS = f"""
    *, {PRESENT_JOB}, {MAY_ACT}, (SELECT handler FROM recurring.runs f WHERE f.run_id = r.run_id AND r.job IS NULL)
"""


def readable(column: str) -> str:
    """A jsonb column as indented text. That takes the square of its depth, so a long, deep value goes without."""
    return f"""
        CASE WHEN length({column}::text) < 60 OR length({column}::text) > 2000 AND {column} @? 'strict $.**{{16}}'
             THEN {column}::text ELSE jsonb_pretty({column}) END AS {column}
    """
