
CREATE FUNCTION idem._register_key_table(target regclass) RETURNS void
    LANGUAGE plpgsql AS 'BEGIN END';
