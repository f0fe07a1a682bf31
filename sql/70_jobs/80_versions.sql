-- Which version of a source is in force. During a deploy, agents with different files for one source run side by side.
--
-- The rule: of the versions that live agents have, the newest is in force. "Newest" means first seen last, so a version
-- that comes back in a rollback is still the older one, and takes over once the newer one's agents are gone.
--
-- An explicit apply makes its jobs the newest version. The agents that are running at that moment count for it, until
-- they stop or offer their files again, or an agent that really has this version arrives.
--
-- Everything here runs under the source's advisory lock, which apply takes too.

CREATE FUNCTION recurring._json_hash(document jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(coalesce(document, 'null')::text COLLATE "C", 0);

-- {"name": true or false} for those of a set of jobs or queues that give "paused".
CREATE FUNCTION recurring._declared_pauses(declared jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_object_agg(d.key, d.value -> 'paused') FROM jsonb_each(nullif(declared, 'null')) d
        WHERE jsonb_typeof(d.value -> 'paused') = 'boolean');

-- Only a new version ends an operator's pause. A restart, a reload or a takeover brings a version that was seen before,
-- whose "paused: false" is left out.
CREATE FUNCTION recurring._pauses_to_keep(declared jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT p.key FROM jsonb_each(nullif(declared, 'null')) p WHERE p.value = 'false');

-- The number of the version with this content, which is added if it is new. A NULL "rest" matches any.
CREATE FUNCTION recurring._find_version(who name, of_source text, jobs jsonb, rest jsonb, at timestamptz)
RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    hash_of_jobs CONSTANT bigint := recurring._json_hash(jobs);
    hash_of_rest CONSTANT bigint := CASE WHEN rest IS NOT NULL THEN recurring._json_hash(rest) END;
    declared CONSTANT jsonb := jsonb_build_object(
        'jobs', recurring._declared_pauses(jobs), 'queues', recurring._declared_pauses(rest -> 'queues'));
    number integer;
BEGIN
    UPDATE recurring._versions v
    SET rest_hash = coalesce(v.rest_hash, hash_of_rest), pauses = CASE WHEN rest IS NULL THEN v.pauses ELSE declared END
    WHERE v.source = of_source AND v.owner = who AND v.version = (
        SELECT m.version FROM recurring._versions m
        WHERE m.source = of_source AND m.owner = who AND m.jobs_hash = hash_of_jobs
          AND (m.rest_hash = hash_of_rest) IS NOT FALSE
        ORDER BY m.precedence DESC LIMIT 1)
    RETURNING v.version INTO number;
    IF NOT FOUND THEN
        INSERT INTO recurring._versions (
            owner, source, version, precedence, in_force, jobs_hash, rest_hash, pauses, first_seen_at)
        SELECT who, of_source, coalesce(max(v.version), 0) + 1, coalesce(max(v.precedence), 0) + 1, false,
               hash_of_jobs, hash_of_rest, declared, at
        FROM recurring._versions v WHERE v.source = of_source AND v.owner = who
        RETURNING version INTO number;
    END IF;
    RETURN number;
END $$;

-- Marks a version as in force, and forgets what no agent can ask for any more.
CREATE FUNCTION recurring._put_in_force(who name, of_source text, number integer, explicit boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    versions_kept CONSTANT integer := 50;
    top CONSTANT integer := (
        SELECT max(v.precedence) FROM recurring._versions v WHERE v.source = of_source AND v.owner = who);
BEGIN
    UPDATE recurring._versions v
    SET in_force = v.version = number,
        precedence = CASE WHEN explicit AND v.version = number AND v.precedence < top THEN top + 1 ELSE v.precedence END
    WHERE v.source = of_source AND v.owner = who AND (v.in_force OR v.version = number);
    UPDATE recurring._offers o SET overruled = explicit
    WHERE o.source = of_source AND o.owner = who AND o.overruled <> explicit;
    DELETE FROM recurring._versions v
    WHERE v.source = of_source AND v.owner = who AND v.precedence <= top - versions_kept AND NOT v.in_force
      AND v.version <> ALL (ARRAY(
          SELECT o.version FROM recurring._offers o WHERE o.source = of_source AND o.owner = who));
END $$;

-- The hash of the jobs that are being applied. An agent's apply follows offer, and may leave out some "paused".
CREATE FUNCTION recurring._hash_applied(who name, of_source text, jobs jsonb) RETURNS bigint
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('recurring.offered', true) = 'on'
            THEN (SELECT v.jobs_hash FROM recurring._versions v WHERE v.source = of_source AND v.owner = who AND v.in_force)
            ELSE recurring._json_hash(jobs) END;

-- Whether a source has applied these very jobs before, as in a rollback or a restart.
CREATE FUNCTION recurring._applied_before(who name, of_source text, jobs jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hash CONSTANT bigint := recurring._hash_applied(who, of_source, jobs);
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._versions v WHERE v.source = of_source AND v.owner = who AND v.jobs_hash = hash AND v.applied);
END $$;

-- apply ends with this. Unless an agent is following offer, the jobs become the newest version. If they are that
-- already and no agent has another, nothing is written.
CREATE FUNCTION recurring._note_applied(who name, of_source text, jobs jsonb, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    hash CONSTANT bigint := recurring._hash_applied(who, of_source, jobs);
BEGIN
    IF current_setting('recurring.offered', true) IS DISTINCT FROM 'on' AND (
        EXISTS (SELECT FROM recurring._offers o WHERE o.source = of_source AND o.owner = who)
        OR NOT EXISTS (SELECT FROM recurring._versions v
                       WHERE v.source = of_source AND v.owner = who AND v.in_force AND v.jobs_hash = hash))
    THEN
        PERFORM recurring._put_in_force(who, of_source, recurring._find_version(who, of_source, jobs, NULL, at), true);
    END IF;
    UPDATE recurring._versions v SET applied = true
    WHERE v.source = of_source AND v.owner = who AND v.in_force AND NOT v.applied;
END $$;

-- The jobs that live agents declare, in the newest version of each source.
CREATE FUNCTION recurring._declared_by_agents(who name, at timestamptz)
RETURNS TABLE (job text, source text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT unnest(v.job_names), v.source
    FROM (SELECT DISTINCT o.source, o.version FROM recurring._offers o
          WHERE o.owner = who AND NOT o.overruled
            AND (SELECT recurring._agent_state(a, at) = 'alive' FROM recurring._agents a
                 WHERE a.owner = who AND a.agent = o.agent)) o
    JOIN recurring._versions v ON v.source = o.source AND v.owner = who AND v.version = o.version
    WHERE v.version = recurring._leading_version(who, v.source, NULL, at);
END;

-- Notes which version of a source an agent has, in place of what it had before.
CREATE FUNCTION recurring._add_offer(who name, of_source text, by_agent text, content jsonb, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    number CONSTANT integer := recurring._find_version(
        who, of_source, content -> 'jobs', content - 'jobs', at);
BEGIN
    -- A late agent keeps its offer, since it may come back.
    DELETE FROM recurring._offers o
    WHERE o.source = of_source AND o.owner = who
      AND (o.agent = by_agent
           OR (SELECT a.stopped FROM recurring._agents a WHERE a.owner = who AND a.agent = o.agent) IS NOT FALSE);
    INSERT INTO recurring._offers (owner, source, agent, version, overruled)
    VALUES (who, of_source, by_agent, number, false);
    UPDATE recurring._versions v SET job_names = ARRAY(SELECT jsonb_object_keys(nullif(content -> 'jobs', 'null')))
    WHERE v.source = of_source AND v.owner = who AND v.version = number AND v.job_names IS NULL;
END $$;

CREATE FUNCTION recurring.offer(agent text, sources jsonb DEFAULT NULL)
RETURNS TABLE (source text, keep_paused text[], keep_paused_queues text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at timestamptz := recurring._enter(who);
    offered recurring._versions;
    last_seen integer;
BEGIN
    PERFORM recurring._check_name('agent', agent);
    IF jsonb_typeof(sources) <> 'object'
       OR sources @? 'strict $.* ? (@.type() != "object" || @.queues.type() != "object"
                                    || @.jobs.type() != "object" && @.jobs != null)' THEN
        PERFORM recurring._refuse('sources', sources::text, 'it must be an object of objects',
            'Write {"source": {"jobs": {...}, "queues": {...}}}, with the jobs as apply takes them.');
    END IF;
    PERFORM set_config('recurring.offered', 'on', true);
    DELETE FROM recurring._apply_errors e
    WHERE e.owner = who AND e.agent = offer.agent AND (e.taking_over OR sources IS NOT NULL);

    FOR source IN
        SELECT s COLLATE "C" FROM jsonb_object_keys(sources) s
        UNION SELECT o.source FROM recurring._offers o WHERE o.owner = who AND o.agent = offer.agent
        ORDER BY 1
    LOOP
        PERFORM pg_advisory_xact_lock(recurring._lock_key(concat('apply ', source), who));
        at := recurring._now();
        SELECT max(v.version) INTO last_seen FROM recurring._versions v WHERE v.source = offer.source AND v.owner = who;
        IF sources ? source THEN
            PERFORM recurring._add_offer(who, source, agent, sources -> source, at);
        ELSIF sources IS NOT NULL THEN
            DELETE FROM recurring._offers o WHERE o.source = offer.source AND o.owner = who AND o.agent = offer.agent;
        END IF;

        SELECT v.* INTO offered FROM recurring._offers o, recurring._versions v
        WHERE o.source = offer.source AND o.owner = who AND o.agent = offer.agent
          AND v.source = offer.source AND v.owner = who AND v.version = o.version;
        CONTINUE WHEN (offered.version = recurring._leading_version(who, source, agent, at)) IS NOT TRUE
                   OR sources IS NULL AND offered.in_force;

        keep_paused := '{}';
        keep_paused_queues := '{}';
        IF offered.version <= last_seen THEN
            keep_paused := recurring._pauses_to_keep(offered.pauses -> 'jobs');
            keep_paused_queues := recurring._pauses_to_keep(offered.pauses -> 'queues');
        END IF;
        PERFORM recurring._put_in_force(who, source, offered.version, false);
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION recurring.offer IS
    'Tells which version of each source an agent has, as {"source": {"jobs": {...}, ...}}, and returns the sources '
    'that it must apply in this transaction: those of which no live agent has a newer version. With NULL it returns '
    'those that the agent must take over. The agent leaves out "paused" for the jobs and queues named.';
