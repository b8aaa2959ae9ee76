# Expiry from boot, on a standby, and when worker slots run out.
use strict;
use warnings;

use IdemTest;
use Test::More;

my $events = q{CREATE TABLE events AS SELECT date '2000-01-01' AS at; SELECT idem.set_ttl('events', '1 day', 'at')};
my $processes = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'idem %'};

my $primary = start_node('primary',
	allows_streaming => 1,
	settings => { shared_preload_libraries => 'idem', 'idem.expiry_interval' => '100ms', 'idem.expiry_enabled' => 'off' });
query($primary, $events);
$primary->backup('backup');

my $standby = new_node('standby');
$standby->init_from_backup($primary, 'backup', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'idem.expiry_enabled = on');
$standby->start;
is(query($standby, $processes), '0', 'nothing runs on a standby');
is(query($standby, 'SELECT target, worker_running FROM idem.expiry'), 'events|f', 'the view works there');
is(sqlstate($standby, 'CALL idem.expire()'), '25006', 'and expire is refused');
$standby->promote;
ok(wait_for($standby, 'SELECT count(*) FROM events', '0'), 'expiry starts at promotion');
$standby->stop;

is(query($primary, 'SELECT count(*) FROM events'), '1', 'nothing is deleted while expiry is off');
$primary->append_conf('postgresql.conf', 'idem.expiry_enabled = on');
$primary->restart;
ok(wait_for($primary, 'SELECT count(*) FROM events', '0'), 'preloaded, it starts at boot');

# One slot, which the launcher takes.
my $offset = -s $primary->logfile;
$primary->append_conf('postgresql.conf', "max_worker_processes = 1\nmax_logical_replication_workers = 0");
$primary->restart;
wait_until('the complaint', sub { substr(read_file($primary->logfile), $offset) =~ /waiting for a free background worker slot/ });
query($primary, q{INSERT INTO events VALUES ('2000-01-01'); SELECT pg_sleep(1.2)});
is(scalar(() = substr(read_file($primary->logfile), $offset) =~ /waiting for a free/g), 1, 'a lack of slots is logged once');
is(query($primary, 'CALL idem.expire(); SELECT count(*) FROM events'), '0', 'expire needs no slot');

# None at all.
$primary->append_conf('postgresql.conf', "max_worker_processes = 0\nshared_preload_libraries = ''");
$primary->restart;
is(query($primary, q{SELECT idem.create_key_table('keys'); SELECT idem.once('keys', 'a')}),
	"keys\nt", 'keys work with no slot for the launcher');
is(query($primary, 'SELECT bool_or(worker_running) FROM idem.expiry'), 'f', 'and the view shows that it is missing');
like(read_file($primary->logfile), qr/cannot start background expiry yet: no background worker slot/, 'as does the log');

done_testing();
