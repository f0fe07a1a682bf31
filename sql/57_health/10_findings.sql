-- What is wrong, told from the stored state alone, so that it also works while no agent runs. Each check is a function
-- _find_* that looks at one owner. It reads an index of suspects or a bounded sample, never every job.

CREATE TYPE recurring._finding AS (problem text, severity text, job text, detail text, hint text);

CREATE FUNCTION recurring._ago(instant timestamptz, at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN recurring._duration_text(date_trunc(CASE WHEN at - instant < interval '2 hours' THEN 'minute'
                                                WHEN at - instant < interval '2 days' THEN 'hour'
                                                ELSE 'day' END, at - instant));
