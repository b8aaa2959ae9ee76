# A psql in the background, made by IdemTest's session().
#
#	$s->query(SQL)			runs it and returns the output; dies on error
#	$s->start(SQL)			sends it without waiting
#	$s->result				waits for what was sent and returns the output;
#							an error does not die, but shows in:
#	$s->sqlstate			the first error's code, '00000' if none, or
#							'08006' if the connection broke without one
#	$s->messages			errors, warnings and notices of that SQL
#	$s->wait_until_blocked	until the backend waits for a heavyweight lock
#	$s->pid					the backend's process id
#	$s->quit				disconnects
#	$s->kill_client			kills psql, as when a task's machine dies
package IdemTest::Session;

use strict;
use warnings;

use Carp qw(croak);
use IPC::Run;

my $marker = '-- end of output --';

sub timeout
{
	return $ENV{PG_TEST_TIMEOUT_DEFAULT} || 60;
}

sub new
{
	my ($class, $node, $database, $role) = @_;
	my $self = bless { node => $node, in => q{}, out => q{}, err => q{} }, $class;
	my @psql = ('psql', '-XAtq', '-v', 'VERBOSITY=verbose', '-d', $node->connstr($database), '-f', q{-});

	push @psql, '-U', $role if defined $role;
	$self->{timer} = IPC::Run::timer(timeout());
	$self->{psql} = IPC::Run::start(\@psql, \$self->{in}, \$self->{out}, \$self->{err}, $self->{timer});
	$self->{pid} = $self->query('SELECT pg_backend_pid()');
	return $self;
}

sub start
{
	my ($self, $sql) = @_;

	croak 'the last result has not been read' if defined $self->{sql};
	$self->{sql} = $sql;
	$self->{in} .= "$sql\n;\n\\echo '$marker'\n\\warn '$marker'\n";
	$self->{psql}->pump_nb while length $self->{in};
	return;
}

sub result
{
	my ($self) = @_;
	my $sql = delete $self->{sql} // croak 'nothing was sent';
	my $finished = sub { $self->{out} =~ /\Q$marker\E\n\z/ && $self->{err} =~ /\Q$marker\E\n\z/ };

	$self->{timer}->start(timeout());
	while (!$finished->())
	{
		croak "timed out waiting for $sql" if $self->{timer}->is_expired;
		last if !$self->{psql}->pumpable || $self->{err} =~ /connection to server was lost/;
		$self->{psql}->pump;
	}

	my $fallback = $finished->() ? '00000' : '08006';
	my ($output, $messages) = map { s/\n?(?:\Q$marker\E\n)?\z//r } @{$self}{qw(out err)};

	$self->{out} = $self->{err} = q{};
	$self->{messages} = $messages;
	$self->{sqlstate} = $messages =~ /(?:ERROR|FATAL): +(\w{5}):/ ? $1 : $fallback;
	return $output;
}

sub query
{
	my ($self, $sql) = @_;

	$self->start($sql);
	my $output = $self->result;
	croak "$sql failed: $self->{messages}" if $self->{sqlstate} ne '00000';
	return $output;
}

sub sqlstate { my ($self) = @_; return $self->{sqlstate}; }
sub messages { my ($self) = @_; return $self->{messages}; }
sub pid      { my ($self) = @_; return $self->{pid}; }

sub wait_until_blocked
{
	my ($self) = @_;

	return IdemTest::wait_for($self->{node}, "SELECT pg_blocking_pids($self->{pid}) <> '{}'");
}

sub quit
{
	my ($self) = @_;

	$self->{psql}->finish;
	return;
}

sub kill_client
{
	my ($self) = @_;

	$self->{psql}->signal('KILL');
	return $self->quit;
}

1;
