ALTER TABLE recurring._owners ADD paused_until timestamptz;
