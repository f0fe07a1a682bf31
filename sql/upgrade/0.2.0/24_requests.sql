ALTER TABLE recurring._changes
    ADD COLUMN request_id text DEFAULT nullif(current_setting('recurring.request_id', true), '');
