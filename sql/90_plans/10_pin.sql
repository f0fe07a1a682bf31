-- The tables swing between empty and full faster than their statistics follow, and a plan made for an empty table is
-- ruinous for a full one. Every query here has an index that fits, so plans are pinned to index scans and nested loops.
--
-- Each way in is pinned: that is each function that sets its search_path. The functions that it calls inherit the
-- settings. Those that run a job's SQL set nothing, or the job would inherit it too.
DO $$
DECLARE
    exempt CONSTANT name[] :=
        -- These read whole tables, or the system catalogs.
        '{upcoming, export, grant_access, revoke_access, reassign}'::name[]
        -- These read no table, and are called for each row.
        || '{next_occurrence, occurrences, describe, schedule_zone, instant, _description}'::name[];
    entry regprocedure;
BEGIN
    FOR entry IN
        SELECT p.oid FROM pg_proc p
        WHERE p.pronamespace = 'recurring'::regnamespace AND 'search_path=pg_catalog, pg_temp' = ANY (p.proconfig)
          AND p.proparallel <> 's' AND p.proname <> ALL (exempt)  -- PARALLEL SAFE marks those that read no table
    LOOP
        EXECUTE format(
            'ALTER ROUTINE %s SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
             SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan', entry);
    END LOOP;
END $$;
