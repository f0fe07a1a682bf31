-- Gives an owner's unfinished runs to another. Each keeps its stage.
CREATE FUNCTION recurring._reassign_runs(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r SET owner = new_owner WHERE r.owner = old_owner;
END $$;
