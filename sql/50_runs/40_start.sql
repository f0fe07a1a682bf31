-- Starts attempts on runs that _pick_runs has locked, and returns their tokens in the same order.
CREATE FUNCTION recurring._start(
    who name, run_ids bigint[], by_agent text, lease interval, is_inline boolean, at timestamptz
) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    tokens uuid[];
BEGIN
    WITH started AS (
        UPDATE recurring._runs r
        SET stage = 'running', running_id = r.run_id, lane = NULL, token = gen_random_uuid(), attempt = r.attempt + 1,
            agent = by_agent, started_at = at
        WHERE r.run_id = ANY (run_ids) AND r.owner = who
        RETURNING r.run_id, r.token, r.priority, r.is_backfill, r.due_at
    ), leased AS (
        INSERT INTO recurring._leases (token, run_id, expires_at, inline, owner)
        SELECT s.token, s.run_id, at + lease, is_inline, who FROM started s
    )
    SELECT array_agg(s.token ORDER BY s.priority, s.is_backfill, s.due_at, s.run_id) INTO tokens FROM started s;
    RETURN tokens;
END $$;
