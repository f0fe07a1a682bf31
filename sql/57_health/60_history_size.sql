-- An owner whose kept runs take more than some bytes, with the job that has the largest share.
--
-- The size of the files only says whether to look: they do not shrink when runs are pruned, and owners share them. The
-- estimate comes from a sample of 128 to 256 pages. The share of pages is a power of two and the seed is fixed, so
-- that one call agrees with the next.
CREATE FUNCTION recurring._find_large_history(who name, max_bytes bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- What a run takes apart from its texts: its row, its index entries and the record of its tick.
    bytes_per_run CONSTANT integer := 600;
    file_bytes CONSTANT bigint := pg_total_relation_size('recurring._history')
        + pg_total_relation_size('recurring._attempts') + pg_total_relation_size('recurring._ticks');
    one_page_in float8;
    largest record;
BEGIN
    IF file_bytes <= max_bytes THEN
        RETURN;
    END IF;
    one_page_in := 2 ^ floor(log(2, greatest(pg_relation_size('recurring._history') / 8192 / 128, 1)));

    SELECT s.job, sum(s.bytes) * one_page_in AS bytes, sum(sum(s.bytes)) OVER () * one_page_in AS all_bytes INTO largest
    FROM (SELECT h.job,
                 bytes_per_run + coalesce(pg_column_size(h.output), 0) + coalesce(pg_column_size(h.error), 0)
                 + coalesce(pg_column_size(h.args), 0) + coalesce(pg_column_size(h.result), 0)
                 + CASE WHEN h.attempt = 1 AND h.state = 'succeeded' THEN 0 ELSE (
                       SELECT coalesce(sum(pg_column_size(a.output)), 0) + coalesce(sum(pg_column_size(a.error)), 0)
                       FROM recurring._attempts a WHERE a.run_id = h.run_id AND a.owner = who) END AS bytes
          FROM recurring._history h TABLESAMPLE SYSTEM (100 / one_page_in) REPEATABLE (0)
          WHERE h.owner = who) s
    GROUP BY s.job ORDER BY 2 DESC, s.job LIMIT 1;

    IF largest.all_bytes > max_bytes THEN
        RETURN NEXT ROW(
            'large_history', 'warning', largest.job,
            format('The history of %I takes about %s, and %s%% of it comes from %s.', who,
                   pg_size_pretty(least(largest.all_bytes::bigint, file_bytes)),
                   round(100 * largest.bytes / largest.all_bytes),
                   coalesce('the job ' || nullif(recurring._shown(largest.job), 'NULL'), 'enqueued runs')),
            CASE WHEN largest.job IS NULL
                 THEN 'Keep runs for less long: '
                      || recurring._call_text('configure', who, 'keep_history', '''7 days''')
                 ELSE 'Keep its runs for less long: '
                      || recurring._update_text(who, largest.job, 'keep_history = ''7 days''') END,
            NULL, NULL, NULL, 1, NULL, NULL)::recurring._finding;
    END IF;
END $$;
