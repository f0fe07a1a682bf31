-- A job is known by its owner and its name. Its source only says which file or application declares it.

-- Hands a locked job to another source, or with NULL to none.
CREATE FUNCTION recurring._set_source(job recurring._jobs, new_source text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.source IS DISTINCT FROM new_source THEN
        UPDATE recurring._jobs j SET source = new_source WHERE j.job_id = job.job_id AND j.owner = job.owner;
        PERFORM recurring._record_change(job, 'updated', at,
            jsonb_build_object('source', job.source), jsonb_build_object('source', new_source));
    END IF;
END $$;

-- Tells whoever edits a job by hand that its source, if it has one, will undo the edit.
CREATE FUNCTION recurring._notice_if_declared(job recurring._jobs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.source IS NOT NULL THEN
        RAISE NOTICE 'the source % declares the job %, so this will be undone when that is next applied',
            recurring._shown(job.source), recurring._shown(job.name)
            USING ERRCODE = '01RU0',
                  HINT = 'An agent applies its files and code at each start. To keep the change, make it there too.';
    END IF;
END $$;
