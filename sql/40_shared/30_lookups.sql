-- Small questions about one job or run, each answered from an index.

-- A job's runs at some stages. Given "stage IN (...)", PostgreSQL 15 and 16 may read all of its runs instead.
CREATE FUNCTION recurring._runs_at(
    who name, job_name text, stages text[], backfills boolean[] DEFAULT '{false,true}',
    due_by timestamptz DEFAULT 'infinity'
) RETURNS SETOF recurring._runs
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.* FROM unnest(stages) at_stage, unnest(backfills) backfilled, LATERAL (
        SELECT * FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.is_backfill = backfilled AND r.due_at <= due_by
        OFFSET 0) r;
END;

CREATE FUNCTION recurring._cancel_requested(who name, asked_of bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._cancel_requests c WHERE c.run_id = asked_of AND c.owner = who);
END $$;

-- The job's last run that came to a result. NULL if that was a backfill, which says nothing about the present.
CREATE FUNCTION recurring._last_decided_run(who name, job_name text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN NOT h.is_backfill THEN h.run_id END FROM recurring._history h
            WHERE h.job = job_name AND h.owner = who AND h.state <> 'cancelled'
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
END $$;

CREATE FUNCTION recurring._cancel_reason(who name, asked_of bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT c.reason FROM recurring._cancel_requests c WHERE c.run_id = asked_of AND c.owner = who LIMIT 1);
END $$;

-- Whether set_queue has been called for a queue.
CREATE FUNCTION recurring._is_configured(who name, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who AND q.name = queue);
END $$;

-- What a running attempt has printed so far.
CREATE FUNCTION recurring._live_output(who name, of_token uuid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT l.output FROM recurring._leases l WHERE l.token = of_token AND l.owner = who);
END $$;
