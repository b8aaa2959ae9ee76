-- Batches, epochs and bad arguments.  Epochs depend on earlier tests, so errors show them as N.
\pset format unaligned
\pset tuples_only on
CREATE FUNCTION pg_temp.try(epoch bigint, stream text, first bigint, last bigint = NULL, gaps boolean = false)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN idem.accept('feed', epoch, stream, first, last, gaps);
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || regexp_replace(SQLERRM, '(epoch( is)?) \d+', '\1 N', 'g');
END $$;

SELECT idem.open_producer('feed') AS old \gset
SELECT producer, epoch = :old, stream, last_seq, updated_at IS NOT NULL FROM idem.producers;

-- The first batch may start anywhere; then new, repeated, inside, single, gap, half seen, and before the start.
SELECT first, last, pg_temp.try(:old, 's', first, last)
FROM (VALUES (100, 109), (100, 109), (103, 105), (110, NULL), (110, NULL), (112, 115), (110, 111), (90, 99), (99, 100),
             (111, 111)) v (first, last);

-- With allow_gaps, all at or below the position is seen, but half a batch still is not.
SELECT first, last, pg_temp.try(:old, 'g', first, last, true)
FROM (VALUES (10, 19), (50, 59), (30, 39), (1, 2), (55, 60), (60, 60)) v (first, last);

-- The ends of bigint
SELECT stream, first, last, gaps, pg_temp.try(:old, stream, first, last, gaps)
FROM (SELECT -9223372036854775807 - 1, 9223372036854775807) ends (lo, hi),
     LATERAL (VALUES ('x', lo, lo, false), ('x', lo, lo, false), ('x', hi, hi, false), ('x', lo, hi, false),
                     ('x', lo + 1, hi, false), ('x', hi, hi, false), ('x', lo, hi, false),
                     ('y', hi, hi, false), ('y', lo, lo, false), ('y', lo, lo, true),
                     ('z', lo, lo, true), ('z', hi, hi, true)) v (stream, first, last, gaps);

-- Positions roll back with the transaction or savepoint, several streams as one.
BEGIN;
SELECT idem.accept('feed', :old, 's', 112), idem.accept('feed', :old, 'new', 1);
ROLLBACK;
BEGIN;
SELECT idem.accept('feed', :old, 's', 112);
SAVEPOINT a;
SELECT idem.accept('feed', :old, 's', 113);
ROLLBACK TO a;
COMMIT;
SELECT stream, last_seq FROM idem.producers ORDER BY 1;

-- A new epoch fences the old one, even for repeats, and positions go on.
SELECT idem.open_producer('feed') AS new \gset
SELECT :new > :old;
SELECT pg_temp.try(:old, 's', 113), pg_temp.try(:old, 's', 112), pg_temp.try(:new + 1, 's', 113);
SELECT pg_temp.try(:new, 's', 112), pg_temp.try(:new, 's', 113);

-- An epoch that was rolled back is not handed out again.
BEGIN;
SELECT idem.open_producer('feed') AS lost \gset
ROLLBACK;
SELECT pg_temp.try(:new, 's', 114);
SELECT idem.open_producer('feed') AS newer \gset
SELECT :newer > :lost;

-- Dropping forgets the positions but not the epochs, and can be repeated.
SELECT idem.drop_producer('feed'), idem.drop_producer('feed');
SELECT pg_temp.try(:newer, 's', 115), pg_temp.try(0, 's', 115);
SELECT idem.open_producer('feed') AS again \gset
SELECT :again > :newer, pg_temp.try(:newer, 's', 1), pg_temp.try(:again, 's', 1);

-- Nor do epochs fall when the sequence is behind the rows.
BEGIN;
UPDATE idem._producers SET epoch = epoch + 1000;
SELECT idem.open_producer('feed') - :again;
ROLLBACK;

-- Names are text, compared byte by byte.
SELECT stream, idem.accept('feed', :again, stream, 1) FROM unnest(ARRAY['S', 's ', $$'; "--$$]) stream;
SELECT idem.accept('feed', :again, repeat('s', 256), 1);

SELECT idem.open_producer(NULL);
SELECT idem.open_producer('');
SELECT idem.open_producer(repeat('p', 257));
SELECT idem.drop_producer(NULL);
SELECT idem.accept(NULL, 1, 's', 1);
SELECT pg_temp.try(NULL, 's', 1);
SELECT pg_temp.try(:again, NULL, 1);
SELECT pg_temp.try(:again, '', 1);
SELECT pg_temp.try(:again, repeat('s', 257), 1);
SELECT pg_temp.try(:again, 's', NULL);
SELECT pg_temp.try(:again, 's', 2, 2, NULL);
SELECT pg_temp.try(:again, 's', 3, 2);

SET default_transaction_read_only = on;
SELECT idem.open_producer('feed');
SELECT idem.accept('feed', :again, 's', 2);
SELECT idem.drop_producer('feed');
RESET default_transaction_read_only;

SELECT idem.drop_producer('feed');
SELECT count(*) FROM idem._producer_streams;
