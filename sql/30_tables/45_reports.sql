-- What the on_problem job of each owner was told. Both lists are JSON objects, with one entry for each problem.
CREATE TABLE recurring._reports (
    owner       name PRIMARY KEY,
    checked_at  timestamptz NOT NULL,
    reported    jsonb NOT NULL DEFAULT '{}',  -- the problems that were open at the last report
    -- Those that appeared or cleared in a report that is not known to have succeeded. "report" names its run.
    unconfirmed jsonb NOT NULL DEFAULT '{}'
);
