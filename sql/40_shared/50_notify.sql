-- Tells the agents that there is work, now or at some time. NOTIFY takes a cluster-wide lock at commit, so it is left
-- out if a poll is sure to come first.
--
-- A transaction that has notified cannot be prepared for two-phase commit. On a server that allows those, a deferred
-- trigger decides when the transaction ends. Agents find a prepared transaction's work at their next poll.
CREATE FUNCTION recurring._wake_agents(due timestamptz DEFAULT '-infinity', at timestamptz DEFAULT '-infinity')
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    added tid;
BEGIN
    IF (due <= at + interval '1 minute') IS NOT TRUE THEN
        RETURN;
    ELSIF current_setting('max_prepared_transactions') = '0' THEN
        NOTIFY pg_recurring;
    ELSIF current_setting('recurring.will_notify', true) IS DISTINCT FROM 'on' THEN
        PERFORM set_config('recurring.will_notify', 'on', true);
        SET CONSTRAINTS recurring.notify_agents DEFERRED;
        INSERT INTO recurring._notifications (owner) VALUES (current_user) RETURNING ctid INTO added;
        DELETE FROM recurring._notifications n WHERE n.ctid = added;
    END IF;
END $$;

CREATE FUNCTION recurring._notify_unless_preparing() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A later SET CONSTRAINTS fires this early, when it is not yet known how the transaction will end.
    IF (current_query() ~* '\mprepare\s+transaction\M|^\s*set\s+constraints\M') IS NOT TRUE THEN
        NOTIFY pg_recurring;
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER notify_agents AFTER INSERT ON recurring._notifications DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION recurring._notify_unless_preparing();
