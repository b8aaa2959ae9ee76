# The reference names every public function, procedure, view and setting.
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

done_testing();
