-- A new installation is closed to every role but its owner.
DO $$  -- only when installing
BEGIN
    PERFORM recurring._seal('recurring');
END $$;
