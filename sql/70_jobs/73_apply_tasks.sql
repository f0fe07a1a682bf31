-- The tasks by which the jobs of some sources are made equal to what those declare. "sources" is always
-- {"source": {"name": {arguments of schedule}}}, where "" stands for no source.
--
-- Sources that are applied together are one change, so their order never matters. And jobs that a source has applied
-- before can be applied again, whatever has happened around them since: such a rollback takes its jobs back from other
-- sources, and keeps those that something else has come to name.

-- Creates, restores or changes one job, and says what it did: 'created', 'updated' or 'unchanged'.
CREATE FUNCTION recurring._apply_job(who name, source text, job_name text, arguments jsonb, at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._from_json(who, job_name, arguments);
    paused boolean := (recurring._read_option('paused', 'boolean', arguments -> 'paused') #>> '{}')::boolean;
    removed_at timestamptz := CASE
        WHEN NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who)
        THEN recurring._restore_job(who, job_name, source, at) END;
    action text := (recurring._define(d, paused, source, at)).action;
BEGIN
    IF removed_at IS NOT NULL THEN
        PERFORM recurring._lock_calendar(who, d.except_calendar);
        PERFORM recurring._owe_missed(recurring._lock_job(who, job_name), removed_at, at);
        RETURN 'created';
    END IF;
    RETURN action;
END $$;

-- Carries out one task on one job. These return the action:
--   'define'   creates or changes it
--   'take'     takes it from another source first
--   'remove'   removes it
--   'move'     hands it to the source in "arguments", whose agents then apply their own definition
--   'keep'     leaves it, though the source no longer has it
-- The others check that:
--   'links'    the jobs that it names exist
--   'cycle'    it does not follow itself, however indirectly
--   'unnamed'  no other job names this removed one
CREATE FUNCTION recurring._apply_one(
    who name, source text, job_name text, arguments jsonb, task text, at timestamptz
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    CASE task
    WHEN 'define' THEN
        RETURN recurring._apply_job(who, source, job_name, arguments, at);
    WHEN 'take' THEN
        PERFORM recurring._set_source(recurring._lock_job(who, job_name), source, at);
        PERFORM recurring._apply_job(who, source, job_name, arguments, at);
        RETURN 'updated';
    WHEN 'remove' THEN
        PERFORM recurring._remove_job(who, j.job_id, true, at) FROM recurring._jobs j
        WHERE j.name = job_name AND j.owner = who;
        RETURN 'removed';
    WHEN 'move' THEN
        PERFORM recurring._set_source(recurring._lock_job(who, job_name), arguments #>> '{}', at);
        UPDATE recurring._versions v SET in_force = false
        WHERE v.source = arguments #>> '{}' AND v.owner = who AND v.in_force;
        RETURN 'moved';
    WHEN 'keep' THEN
        RAISE NOTICE 'the job % is kept, because % still names it',
            recurring._shown(job_name), recurring._named_by(who, job_name)
            USING HINT = 'The first apply after that has ended removes it.';
        RETURN 'kept';
    WHEN 'links', 'cycle' THEN
        PERFORM recurring._check_links(who, job_name, walk => task = 'cycle');
    WHEN 'unnamed' THEN
        PERFORM recurring._check_not_named(who, job_name);
    END CASE;
    RETURN NULL;
END $$;

-- Of some jobs that are about to be removed, those that on_problem or another job needs, however indirectly.
CREATE FUNCTION recurring._still_needed(who name, leaving jsonb) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE needed(name) AS (
        SELECT l COLLATE "C" FROM jsonb_object_keys(leaving) l
        WHERE l = (SELECT o.on_problem FROM recurring._owners o WHERE o.owner = who)
           OR (SELECT true FROM recurring._followers(who, l) id
               WHERE NOT leaving ? (SELECT j.name FROM recurring._jobs j WHERE j.job_id = id AND j.owner = who) LIMIT 1)
           OR (SELECT true FROM recurring._jobs j
               WHERE j.on_failure = l AND j.owner IS NOT DISTINCT FROM who AND NOT leaving ? j.name LIMIT 1)
        UNION
        SELECT named COLLATE "C" FROM needed n, unnest((
            SELECT recurring._leaders(j) || j.on_failure FROM recurring._jobs j
            WHERE j.name = n.name AND j.owner = who)) named
        WHERE leaving ? named)
    SELECT n.name COLLATE "default" FROM needed n;
END $$;

-- Checks the sources' form, and locks them. Agents that start together apply the same file one after another.
CREATE FUNCTION recurring._lock_sources(who name, sources jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    one record;
BEGIN
    IF jsonb_typeof(sources) IS DISTINCT FROM 'object' THEN
        PERFORM recurring._refuse('sources', sources::text, 'it must be an object',
            'Write {"source": {...}}, with each source''s jobs as apply takes them.');
    END IF;
    FOR one IN SELECT s.key AS source, s.value AS jobs FROM jsonb_each(sources) s ORDER BY s.key COLLATE "C" LOOP
        PERFORM recurring._check_name('source', one.source) WHERE one.source <> '';
        IF jsonb_typeof(one.jobs) <> 'object' THEN
            PERFORM recurring._refuse('jobs', one.jobs::text, 'it must be an object',
                'Write {"name": {"schedule": "0 3 * * *", "sql": "VACUUM"}}, or {} for no jobs.');
        END IF;
        PERFORM pg_advisory_xact_lock(recurring._lock_key(concat('apply ', one.source), who));
    END LOOP;
END $$;

-- The tasks of a phase: 'define', 'remove' or 'check', in that order, so that jobs may name each other in any order.
CREATE FUNCTION recurring._apply_tasks(who name, sources jsonb, phase text, at timestamptz)
RETURNS TABLE (of_source text, job_name text, arguments jsonb, task text)
LANGUAGE plpgsql AS $$
DECLARE
    rolled_back CONSTANT text[] := ARRAY(
        SELECT s.key FROM jsonb_each(sources) s WHERE recurring._applied_before(who, s.key, s.value));
    -- These three have jobs' names as their keys.
    leaving jsonb;  -- those that their source no longer declares, with that source
    heirs jsonb;
    needed jsonb;
BEGIN
    SELECT coalesce(jsonb_object_agg(j.name, s.key), '{}') INTO leaving
    FROM jsonb_each(sources) s, LATERAL (
        SELECT j.name FROM recurring._jobs j WHERE j.source = s.key AND j.owner IS NOT DISTINCT FROM who OFFSET 0) j
    WHERE NOT s.value ? j.name AND phase <> 'check';

    CASE phase
    WHEN 'define' THEN
        RETURN QUERY
        SELECT nullif(s.key, ''), e.key, e.value, CASE
            WHEN leaving ? e.key OR s.key = ANY (rolled_back) AND (
                SELECT j.source IS NULL OR NOT sources ? j.source FROM recurring._jobs j
                WHERE j.name = e.key AND j.owner = who) THEN 'take'
            ELSE 'define' END
        FROM jsonb_each(sources) s, jsonb_each(s.value) e ORDER BY e.key COLLATE "C", s.key COLLATE "C";
    WHEN 'remove' THEN
        IF leaving = '{}' THEN
            RETURN;
        END IF;
        SELECT coalesce(jsonb_object_agg(d.job, d.source), '{}') INTO heirs
        FROM recurring._declared_by_agents(who, at) d WHERE leaving ? d.job AND NOT sources ? d.source;
        SELECT jsonb_object_agg(n, true) INTO needed
        FROM recurring._still_needed(who, leaving - ARRAY(SELECT jsonb_object_keys(heirs))) n
        WHERE leaving ->> n = ANY (rolled_back);
        RETURN QUERY
        SELECT l.value, l.key, heirs -> l.key,
               CASE WHEN heirs ? l.key THEN 'move' WHEN needed ? l.key THEN 'keep' ELSE 'remove' END
        FROM jsonb_each_text(leaving) l ORDER BY l.key COLLATE "C";
    WHEN 'check' THEN
        RETURN QUERY
        SELECT nullif(s.key, ''), e.key, e.value, 'links' FROM jsonb_each(sources) s, jsonb_each(s.value) e
        WHERE e.value ?| '{after,after_all,on_failure}';
        IF FOUND THEN
            RETURN QUERY
            SELECT nullif(s.key, ''), u, s.value -> u, 'cycle'
            FROM recurring._followers_in_cycles(who) u, jsonb_each(sources) s WHERE s.value ? u ORDER BY u;
        END IF;
        RETURN QUERY
        SELECT (SELECT (c.remains).source COLLATE "default" FROM recurring._changes c
                WHERE c.job = r AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1),
               r, NULL::jsonb, 'unnamed'
        FROM recurring._removed_but_named(who, at) r;
    END CASE;
END $$;
