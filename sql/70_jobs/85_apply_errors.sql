CREATE FUNCTION recurring.offer_failed(agent text, error text, taking_over boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
BEGIN
    PERFORM recurring._enter(who), recurring._check_name('agent', agent);
    DELETE FROM recurring._apply_errors e
    WHERE e.owner = who
      AND (e.agent = offer_failed.agent AND e.taking_over = (offer_failed.taking_over IS TRUE)
           OR (SELECT a.stopped FROM recurring._agents a WHERE a.owner = who AND a.agent = e.agent) IS NOT FALSE);
    INSERT INTO recurring._apply_errors (owner, agent, taking_over, error)
    VALUES (who, agent, taking_over IS TRUE, left(error, 1000));
END $$;
COMMENT ON FUNCTION recurring.offer_failed IS
    'Has health report that the jobs of an agent''s last offer were refused. taking_over: that offer had no sources.';
