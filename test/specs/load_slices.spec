# Replaces of overlapping slices queue up and leave one copy; others run side by side.

setup
{
  CREATE TABLE t (day date, at timestamptz, shop int, region text, who text) PARTITION BY RANGE (day);
  CREATE TABLE t_may PARTITION OF t FOR VALUES FROM ('2026-05-01') TO ('2026-06-01');
  CREATE FUNCTION counts(result jsonb) RETURNS text LANGUAGE sql
    RETURN format('+%s -%s =%s', result->'inserted', result->'deleted', result->'unchanged');
  CREATE FUNCTION load(col text, key text, who text, zone text = NULL, target regclass = 't') RETURNS text LANGUAGE sql
    RETURN counts(idem.replace_partition(target, key, format(
      CASE col WHEN 'day' THEN 'SELECT greatest($1, ''2026-05-12'') AS day, %2$L AS who'
               ELSE 'SELECT date ''2026-05-12'' AS day, $1 AS %1$I, %2$L AS who' END, col, who), col, time_zone => zone));
}

teardown
{
  DROP FUNCTION load, counts;
  DROP TABLE t;
}

session a
setup { BEGIN; }
step a_day { SELECT load('day', '2026-05-12', 'a'); }
step a_kolkata { SELECT load('at', '2026-05-12', 'a', 'Asia/Kolkata'); }
step a_shops { SELECT load('shop', '[1000,2000)', 'a'); }
step a_region { SELECT load('region', 'EU', 'a'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_committed { BEGIN ISOLATION LEVEL READ COMMITTED; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_day { SELECT load('day', '2026-05-12', 'b'); }
step b_next_day { SELECT load('day', '2026-05-13', 'b'); }
step b_month { SELECT load('day', '2026-05', 'b'); }
step b_leaf { SELECT load('day', '2026-05-12', 'b', target => 't_may'); }
step b_where { SELECT counts(idem.replace_where('t', 'true', 'SELECT day, who || ''b'' AS who FROM t')); }
step b_found { SELECT counts(idem.replace_partitions('t', 'SELECT date ''2026-05-12'' + n AS day, ''b'' AS who FROM generate_series(0, 2, 2) n')); }
step b_kolkata_next { SELECT load('at', '2026-05-13', 'b', 'Asia/Kolkata'); }
step b_hour { SELECT load('at', '2026-05-12T18', 'b'); }
step b_shop_beside { SELECT load('shop', '2000', 'b'); }
step b_shop_inside { SELECT load('shop', '1999', 'b'); }
step b_other_region { SELECT load('region', 'US', 'b'); }
step b_region { SELECT load('region', 'EU', 'b'); }
step b_commit { COMMIT; }

session reader
step read { SELECT string_agg(who, ' ' ORDER BY who) AS rows FROM t; }

# One slice.  Readers do not wait.  An old snapshot cannot see the first load, so it must fail.
permutation a_day b_committed b_day read a_commit read b_commit read
permutation a_day b_repeatable b_day a_commit b_commit read
permutation a_day b_serializable b_day a_commit b_commit read
permutation a_day b_repeatable b_day a_rollback b_commit read

# Different days
permutation a_day b_committed b_next_day b_commit a_commit read
permutation a_day b_repeatable b_next_day a_commit b_commit read
permutation a_day b_serializable b_next_day a_commit b_commit read

# Other ways to overlap: the month, the leaf, a predicate (whose source sees the first load), the source's days, another column
permutation a_day b_month a_commit read
permutation a_day b_leaf a_commit read
permutation a_day b_where a_commit read
permutation a_day b_found a_commit read
permutation a_day b_region a_commit read

# In each of these the first of b's loads is next to a's, and the second overlaps it.
permutation a_kolkata b_kolkata_next b_hour a_commit
permutation a_shops b_shop_beside b_shop_inside a_commit
permutation a_region b_other_region b_region a_commit
