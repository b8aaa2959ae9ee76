# Every link of the manual leads to a file and a heading, and every test that the guarantees name exists.
use strict;
use warnings;

use File::Basename qw(dirname);
use IdemTest;
use Test::More;

# A page without its examples.
sub prose_of
{
	my ($page) = @_;

	return read_file($page) =~ s/```.*?```//gsr;
}

# Whether a link leads somewhere.  Headings become anchors as on GitHub.
sub resolves
{
	my ($page, $link) = @_;
	my ($file, $anchor) = split /#/, $link;
	my $path = $file eq q{} ? $page : dirname($page) . "/$file";

	return -e $path if !defined $anchor || !-e $path;
	return scalar grep { $anchor eq lc(s/\]\(.*?\)|[^\w -]//gr =~ tr/ /-/r) } prose_of($path) =~ /^#+ (.*)/mg;
}

ok(resolves('README.md',  'docs/reference.md#keys'), 'a good link resolves');
ok(!resolves('README.md', $_), "$_ does not") for 'docs/none.md', 'docs/reference.md#none';

for my $page ('README.md', glob 'docs/*.md')
{
	is(join(q{ }, grep { !/^\w+:/ && !resolves($page, $_) } prose_of($page) =~ /\]\((.*?)\)/g), q{}, "$page: no link is broken");
}

my %folders = (sql => 'sql', spec => 'test/specs', pl => 'test/t');
my @tests = read_file('docs/guarantees.md') =~ /`(\w+\.(?:sql|spec|pl))`/g;
ok(scalar @tests, 'the guarantees name tests');
is(join(q{ }, grep { !-f $folders{s/.*\.//r} . "/$_" } @tests), q{}, 'which all exist');

done_testing();
