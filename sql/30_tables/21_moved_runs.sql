-- The few runs that _runs_by_job cannot find by their occurrence, because jitter or a retry has moved them.
CREATE INDEX _runs_moved ON recurring._runs (job COLLATE "POSIX", owner, scheduled_for)
    WHERE job IS NOT NULL AND due_at <> scheduled_for;
