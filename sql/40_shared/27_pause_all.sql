-- When an owner's pause_all ends: infinity if only resume_all ends it, and NULL if it is off.
CREATE FUNCTION recurring._all_paused_until(who name) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(o.paused_until, 'infinity') FROM recurring._owners o WHERE o.owner = who AND o.paused);
END $$;

-- Such an end, to follow the word "paused".
CREATE FUNCTION recurring._until_text(until timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN isfinite(until) THEN ' until ' || recurring._instant_text(until) ELSE '' END;
