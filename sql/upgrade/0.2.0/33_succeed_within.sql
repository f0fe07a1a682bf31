ALTER TABLE recurring._definitions ADD succeed_within interval;
ALTER TABLE recurring._jobs ADD succeed_by timestamptz;
