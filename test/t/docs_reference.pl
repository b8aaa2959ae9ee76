# The reference names every public function, procedure, view and setting, with its arguments or columns.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $reference = read_file('docs/reference.md');
my $node = start_node();
my %names = (
	'function or procedure' => q{SELECT 'idem.' || proname FROM pg_proc WHERE pronamespace = 'idem'::regnamespace},
	'view' => q{SELECT 'idem.' || viewname FROM pg_views WHERE schemaname = 'idem'},
	'setting' => q{LOAD 'idem'; SELECT name FROM pg_settings WHERE name LIKE 'idem.%'});

for my $kind (sort keys %names)
{
	my @public = grep { !/^idem\._/ } split /\n/, query($node, $names{$kind});

	ok(scalar @public, "there is a public $kind");
	is(join(q{ }, grep { $reference !~ /\b\Q$_\E\b/ } sort @public), q{}, "no $kind is missing");
}

# Each of these queries gives a name, and the names of its parts in order.
my $arguments = q{SELECT proname, (SELECT string_agg(name, ' ' ORDER BY n) FROM unnest(proargnames[:pronargs]) WITH ORDINALITY a (name, n))
	FROM pg_proc WHERE pronamespace = 'idem'::regnamespace AND proname !~ '^_'};
my $columns = q{SELECT relname, string_agg(attname, ', ' ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
	WHERE relnamespace = 'idem'::regnamespace AND relkind = 'v' AND relname !~ '^_' GROUP BY relname};

for my $row (split /\n/, query($node, $arguments))
{
	my ($name, $expected) = split /[|]/, $row, 2;
	my ($list) = $reference =~ /^(?:CALL )?idem\.$name\(([^)]*)\)/m;

	is(join(q{ }, ($list // 'no signature') =~ /(?:^|,)\s*([a-z_]+) /g), $expected, "the arguments of $name");
}
for my $row (split /\n/, query($node, $columns))
{
	my ($name, $expected) = split /[|]/, $row;
	my ($list) = $reference =~ /^[|] `idem\.$name` [|] `(.*)` [|]$/m;

	is($list, $expected, "the columns of $name");
}

done_testing();
