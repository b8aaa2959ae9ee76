-- Who may use and see a producer.
\pset format unaligned
\pset tuples_only on
CREATE ROLE regress_team;
CREATE ROLE regress_member IN ROLE regress_team;
CREATE ROLE regress_other;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA idem TO regress_team, regress_other, regress_monitor;

-- The caller's path and temporary objects change nothing, from the first call on.
CREATE SCHEMA shadow;
GRANT USAGE ON SCHEMA shadow TO PUBLIC;
CREATE FUNCTION shadow.never(text, text) RETURNS boolean LANGUAGE sql RETURN false;
CREATE OPERATOR shadow.= (FUNCTION = shadow.never, LEFTARG = text, RIGHTARG = text);
CREATE FUNCTION shadow.clock_timestamp() RETURNS timestamptz LANGUAGE sql RETURN NULL::timestamptz;
CREATE TEMP TABLE oid ();
SET search_path = shadow, pg_catalog;
SET ROLE regress_team;
SELECT idem.open_producer('team') AS epoch \gset
SELECT idem.accept('team', :epoch, 's', 1), idem.accept('team', :epoch, 's', 1), idem.accept('team', :epoch, 's', 2);
SELECT current_user, current_setting('search_path'), current_setting('enable_seqscan');
RESET search_path;

-- Members share it, and opening it does not change its owner.
SET ROLE regress_member;
SELECT idem.open_producer('team') AS epoch \gset
SELECT idem.open_producer('own') > 0;
SELECT producer, stream, last_seq FROM idem.producers ORDER BY 1;
SET ROLE regress_team;
SELECT idem.accept('team', :epoch, 's', 3);
SELECT producer FROM idem.producers;

SET ROLE regress_other;
SELECT idem.open_producer('team');
SELECT idem.open_producer('team', 'regress_other');
SELECT idem.accept('team', :epoch, 's', 4);
SELECT idem.drop_producer('team');
SELECT idem.open_producer('gift', 'regress_team');
SELECT idem.open_producer('gift', 'regress_nobody');
SELECT count(*) FROM idem._producers;
CREATE FUNCTION pg_temp.peek(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
    AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
SELECT count(*) FROM idem.producers WHERE pg_temp.peek(producer);
DROP FUNCTION pg_temp.peek;

SET ROLE regress_monitor;
SELECT producer, stream, last_seq FROM idem.producers ORDER BY 1;
SELECT idem.drop_producer('team');

-- A member can hand its producer to the team.
SET ROLE regress_member;
SELECT idem.open_producer('shared') > 0, idem.open_producer('shared', ' Regress_Team ') > 0;
SET ROLE regress_team;
SELECT idem.drop_producer('shared');

-- A new role does not inherit from a dropped one of its name; a superuser can hand the producer on.
RESET ROLE;
DROP ROLE regress_member;
CREATE ROLE regress_member IN ROLE regress_team;
SET ROLE regress_member;
SELECT idem.open_producer('own');
SELECT producer FROM idem.producers;
RESET ROLE;
SELECT idem.open_producer('own', 'regress_member') > 0;
SET ROLE regress_member;
SELECT idem.drop_producer('own'), idem.drop_producer('team');

RESET ROLE;
SET client_min_messages = warning;
DROP SCHEMA shadow CASCADE;
DROP OWNED BY regress_team, regress_other, regress_monitor;
DROP ROLE regress_member, regress_team, regress_other, regress_monitor;

-- An owner may be named as it is stored, or as an identifier.
CREATE ROLE "regress_Etl Team";
SELECT idem.open_producer('named', 'regress_Etl Team') < idem.open_producer('named', '"regress_Etl Team"') AS opened;
SELECT owner FROM idem._producers WHERE producer = 'named';
SELECT idem.drop_producer('named');
DROP ROLE "regress_Etl Team";
