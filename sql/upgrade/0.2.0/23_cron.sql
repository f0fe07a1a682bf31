ALTER TABLE recurring._history ADD COLUMN deleted_in_cron boolean NOT NULL DEFAULT false;
