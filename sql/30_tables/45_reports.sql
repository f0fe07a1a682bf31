-- What the on_problem job of each owner was last told. Both lists are JSON objects, with one entry for each problem.
CREATE TABLE recurring._reports (
    owner      name PRIMARY KEY,
    checked_at timestamptz NOT NULL,
    run_id     bigint,                       -- the run that carried the last report
    reported   jsonb NOT NULL DEFAULT '{}',  -- the problems that were open at that report
    earlier    jsonb NOT NULL DEFAULT '{}'   -- and at the one before, in case that run fails to deliver it
);
