# Runs every ```sql block of README.md and docs/*.md: in order, in one
# connection, in a new database for each page.  idem is created there first,
# unless the page does that itself.  A block must succeed, or, after the line
# "<!-- fails: SQLSTATE -->", raise that error.
#
# PAGES="docs/keys.md README.md" in the environment picks pages.
use strict;
use warnings;

use IdemTest;
use Test::More;

# A page's blocks, each with its line number, SQL and expected SQLSTATE.
sub blocks_of
{
	my ($page) = @_;
	my $text = read_file($page);
	my @blocks;

	while ($text =~ /(?:<!--\s*fails:\s*(\w{5})\s*-->\s*?)?^([ ]*)```sql[ ]*\n(.*?)^\2```/gms)
	{
		my ($sqlstate, $sql, $line) = ($1 // '00000', $3, substr($text, 0, $-[3]) =~ tr/\n//);

		push @blocks, { line => $line, sql => $sql, sqlstate => $sqlstate };
	}
	is(scalar @blocks, scalar(() = $text =~ /```sql/gi), "$page: every block is well-formed");
	return @blocks;
}

my $node = start_node('main', create_extension => 0, allows_streaming => 'logical',
	settings => { max_connections => 20, shared_buffers => '32MB' });
my $roles = query($node, 'SELECT array_agg(oid) FROM pg_roles');
my @pages = $ENV{PAGES} ? split(q{ }, $ENV{PAGES}) : glob 'README.m[d] docs/*.md';

for my $page (@pages)
{
	my @blocks = blocks_of($page) or next;

	query($node, 'CREATE DATABASE page');
	query($node, 'CREATE EXTENSION idem', 'page')
	  if !grep { $_->{sql} =~ /^\s*CREATE EXTENSION idem\b/mi } @blocks;

	my $session = session($node, 'page');
	for my $block (@blocks)
	{
		$session->start($block->{sql});
		$session->result;
		is($session->sqlstate, $block->{sqlstate}, "$page:$block->{line}") or diag($session->messages);
	}
	$session->quit;

	# Roles and settings belong to the cluster, and must not reach the next page.
	query(
		$node, qq{
		DROP DATABASE page WITH (FORCE);
		SELECT format('DROP OWNED BY %1\$I; DROP ROLE %1\$I', rolname) FROM pg_roles WHERE oid <> ALL ('$roles') \\gexec
		ALTER SYSTEM RESET ALL;
		SELECT pg_reload_conf()});
}

done_testing();
