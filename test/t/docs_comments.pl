# Every public object has a COMMENT, and every setting a description.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $node = start_node();
my $members = q{
	FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
	WHERE d.refobjid = (SELECT oid FROM pg_extension WHERE extname = 'idem') AND d.deptype = 'e'
	  AND o.identity !~ CASE o.type WHEN 'cast' THEN 'idem\._' ELSE '^(idem\.)?_' END
	  AND NOT EXISTS (SELECT FROM pg_type t
	                  WHERE d.classid = 'pg_type'::regclass AND t.oid = d.objid
	                    AND (t.typcategory = 'A' OR t.typrelid IN (SELECT oid FROM pg_class WHERE relkind <> 'c')))};

like(query($node, "SELECT o.identity $members"), qr/^idem\.ledger$/m, 'the public objects are found');
is( query(
		$node,
		"SELECT o.type || ' ' || o.identity $members
		 AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (d.classid, d.objid, 0))"),
	q{},
	'none lacks a comment');
is(query($node, q{LOAD 'idem'; SELECT bool_and(short_desc <> '') FROM pg_settings WHERE name LIKE 'idem.%'}),
	't', 'settings are described');

done_testing();
