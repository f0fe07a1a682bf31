-- Reports of failures that are still to be sent, or may be sent again, lose the failed job's SQL.
UPDATE recurring._runs SET args = recurring._reportable(args) WHERE no_followups AND args ->> 'sql' IS NOT NULL;
UPDATE recurring._history SET args = recurring._reportable(args)
WHERE no_followups AND state <> 'succeeded' AND args ->> 'sql' IS NOT NULL;
