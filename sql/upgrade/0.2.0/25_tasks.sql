ALTER TABLE recurring._queues ADD COLUMN max_rate integer, ADD COLUMN per interval;
ALTER TABLE recurring._runs
    ADD COLUMN traceparent text, ADD COLUMN handler_transactional boolean, ADD COLUMN handler_timeout interval;
