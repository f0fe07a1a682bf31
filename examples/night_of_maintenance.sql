-- A night of maintenance: load the day's sales, refresh two views side by side, and then the report that reads both.
-- Three other heavy jobs share the night. At most two heavy jobs run at a time, and nothing starts after 05:00.
--
--   load ─┬─ by_product ─┬─ report        analyze_sales, reindex_sales, trim_sales
--         └─ by_region ──┘

CREATE TABLE incoming (sold_at timestamptz NOT NULL, product text, region text, amount numeric);
CREATE TABLE sales (LIKE incoming);
CREATE INDEX ON sales (sold_at);
CREATE MATERIALIZED VIEW by_product AS SELECT product, sum(amount) AS amount FROM sales GROUP BY product;
CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) AS amount FROM sales GROUP BY region;
CREATE MATERIALIZED VIEW report AS
SELECT (SELECT product FROM by_product ORDER BY amount DESC LIMIT 1) AS best_product,
       (SELECT region FROM by_region ORDER BY amount DESC LIMIT 1) AS best_region;

SELECT recurring.set_queue('heavy', max_running => 2);

-- Each load covers its own day, so one that did not run can be backfilled.
SELECT recurring.schedule('load', '0 1 * * *', $$
    INSERT INTO sales SELECT * FROM incoming
    WHERE sold_at >= recurring.previous_scheduled_for() AND sold_at < recurring.scheduled_for()$$,
    queue => 'heavy', priority => 1, start_within => '4 hours', missed => 'all', pause_on_failure => true);

-- A step has the scheduled_for of the first job, so its window ends at 05:00 too.
SELECT recurring.schedule(name, after => 'load', sql => format('REFRESH MATERIALIZED VIEW %I', name),
                          queue => 'heavy', priority => 1, start_within => '4 hours')
FROM unnest('{by_product, by_region}'::text[]) name;

SELECT recurring.schedule('report', after_all => '{by_product, by_region}', sql => 'REFRESH MATERIALIZED VIEW report',
                          start_within => '4 hours');

-- These fill the slots that the pipeline leaves, in the order of their priorities.
SELECT recurring.schedule(name, '0 1 * * *', sql, queue => 'heavy', priority => priority, start_within => '4 hours',
                          transactional => true)
FROM (VALUES ('analyze_sales', 10, 'ANALYZE sales'),
             ('reindex_sales', 20, 'REINDEX TABLE sales'),
             ('trim_sales', 30, $$DELETE FROM sales WHERE sold_at < recurring.scheduled_for() - interval '2 years'$$)
     ) upkeep(name, priority, sql);
