-- A short run of the fuzzer, and what longer ones have found.  test/fuzz/run is the long form.
\set ECHO none
\pset format unaligned
\set seed 1
\set rounds 100
\i test/fuzz/parsers.sql
\set ECHO all

-- Chatham's clocks change at a quarter to the hour, which leaves two short hours.
SELECT key, bounds->>'from' AS "from", bounds->>'to' AS "to"
FROM unnest('{2024-09-29T02+12:45, 2024-09-29T03+13:45, 2025-04-06T03+13:45, 2025-04-06T02+12:45}'::text[]) key,
     pg_temp.slice(key, 'tz', 'Pacific/Chatham') bounds;

-- The server would take each name with a digit for a POSIX rule.
SELECT zone, pg_temp.slice('2026', 'tz', zone)->>'from' AS "from"
FROM unnest('{GMT+2 Cairo, Europe/Ber1in, America/Sao0Paulo, Etc/UTC+2, Etc/GMT+13, :Europe/Berlin,
              Etc/GMT+12, etc/gmt-14, EST5EDT, GMT0, +00:00}'::text[]) zone;
