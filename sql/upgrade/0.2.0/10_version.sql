-- The marks by which a dump's version is known. 0.2.0 used the sequence only when it had refused a dump of 0.1.0.
ALTER TABLE recurring._agents ADD since_0_3_0 boolean;
ALTER SEQUENCE recurring._refused_dumps MINVALUE 0 START 2;
SELECT setval('recurring._refused_dumps', CASE WHEN is_called THEN 0 ELSE 2 END, false) FROM recurring._refused_dumps;
