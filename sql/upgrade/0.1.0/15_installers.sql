ALTER TABLE recurring._installers ADD version text;
