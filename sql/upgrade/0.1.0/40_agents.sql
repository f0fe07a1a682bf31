-- 0.1.0 did not record whether an agent that is gone had stopped in good order, so none counts as late.
ALTER TABLE recurring._agents ADD COLUMN stopped boolean NOT NULL DEFAULT false;
UPDATE recurring._agents SET stopped = true;
