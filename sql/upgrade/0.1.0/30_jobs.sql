-- New options. A stored rerun_lost counts as given, so every job keeps the value that it has.
ALTER TABLE recurring._definitions
    ALTER rerun_lost DROP NOT NULL,
    ADD start_within interval,
    ADD after_all text[] COLLATE "C",
    ADD pause_on_failure boolean DEFAULT false,
    ADD keep_history interval,
    ADD reruns boolean NOT NULL DEFAULT true;
ALTER TABLE recurring._definitions ALTER pause_on_failure DROP DEFAULT, ALTER reruns DROP DEFAULT;
UPDATE recurring._definitions SET reruns = false WHERE NOT rerun_lost;

ALTER TABLE recurring._jobs
    ADD after_all text[] COLLATE "C",
    ADD keep_history interval,
    ADD paused_until timestamptz,
    ADD paused_by_run bigint;
DROP INDEX recurring._jobs_by_after, recurring._jobs_in_error;

ALTER TABLE recurring._owners ADD on_problem text COLLATE "C";

ALTER TABLE recurring._sweeps
    ADD skips_passed_at timestamptz NOT NULL DEFAULT '-infinity',
    ADD pruned_job_id bigint NOT NULL DEFAULT 0,
    ADD doubted_steps tstzrange[],
    ADD steady_since timestamptz NOT NULL DEFAULT '-infinity',
    ADD repair_at timestamptz,
    ADD runs_to_purge bigint[];
ALTER TABLE recurring._ticks ADD pruned_runs integer NOT NULL DEFAULT 0;

-- Keys have a table of their own.
DROP INDEX recurring._definitions_by_key;
ALTER TABLE recurring._definitions DROP run_id;
