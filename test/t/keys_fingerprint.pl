# fingerprint against a second implementation, written from docs/keys.md.
use strict;
use warnings;
use utf8;

use Digest::SHA qw(sha256);
use Encode qw(encode_utf8);
use IdemTest;
use Math::BigFloat;
use Test::More;

sub digest
{
	my ($encoding) = @_;
	my @bytes = unpack 'C16', sha256($encoding);

	$bytes[6] = $bytes[6] & 0x0f | 0x80;
	$bytes[8] = $bytes[8] & 0x3f | 0x80;
	return join q{-}, unpack 'H8 H4 H4 H4 H12', pack 'C16', @bytes;
}

sub tagged
{
	my ($tag, $bytes) = @_;

	return $tag . length($bytes) . ":$bytes";
}

sub string { my ($text)    = @_; return tagged('s', encode_utf8($text)); }
sub number { my ($decimal) = @_; return tagged('n', Math::BigFloat->new($decimal)->bstr); }

sub double
{
	my ($value) = @_;
	my ($decimal) = grep { $_ == $value } map { sprintf '%.*g', $_, $value } 15 .. 17;

	return number($decimal);
}

sub pick { my (@choices) = @_; return $choices[ rand @choices ]; }

sub random_text
{
	return join q{}, map { pick('a', 'B', 'z', q{:}, '1', 'é', 'ÿ', q{ }) } 1 .. pick(0, 1, 2, 3, 9, 700);
}

sub random_decimal { return sprintf '%d.%d0e%d', rand(2000) - 1000, rand 1000, rand(40) - 20; }

# Each of the generators returns a value's spelling and its encoding.
sub random_json
{
	my ($depth) = @_;
	my $kind = int rand($depth > 0 ? 6 : 4);
	my ($text, $decimal, $truth) = (random_text(), random_decimal(), pick('true', 'false'));

	return [ 'null',      'J' ]                 if $kind == 0;
	return [ $truth,      tagged('b', $truth) ] if $kind == 1;
	return [ $decimal,    number($decimal) ]    if $kind == 2;
	return [ qq{"$text"}, string($text) ]       if $kind == 3;

	my @items = map { random_json($depth - 1) } 1 .. int rand 5;
	return [ '[' . join(q{,}, map { $_->[0] } @items) . ']', '[' . join(q{}, map { $_->[1] } @items) . ']' ]
	  if $kind == 4;

	my @members = map { [ random_text(), $_ ] } @items;
	my %latest = map { $_->[0] => $_->[1][1] } @members;
	my @names = sort { encode_utf8($a) cmp encode_utf8($b) } keys %latest;
	return [
		'{' . join(q{,}, map { qq{"$_->[0]":$_->[1][0]} } @members) . '}',
		'{' . join(q{},  map { string($_) . $latest{$_} } @names) . '}'
	];
}

sub random_value
{
	my ($depth) = @_;
	my ($text, $decimal, $json) = (random_text(), random_decimal(), random_json(3));
	my $n = int(rand 200_000) - 100_000;
	my $float = (rand() - 0.5) * 10**(int(rand 600) - 300);
	my @fields = $depth > 0 ? map { random_value($depth - 1) } 0 .. int rand 3 : ();

	return pick(
		[ 'NULL::int',                                 'N' ],
		[ "'$text'::text",                             string($text) ],
		[ "$decimal",                                  number($decimal) ],
		[ "($n)::int8",                                number($n) ],
		[ sprintf(q{'%.17g'::float8}, $float),         double($float) ],
		[ "'$json->[0]'::" . pick('json', 'jsonb'),    $json->[1] ],
		[ "'$json->[0]'::jsonb",                       $json->[1] ],
		[ "date '1970-01-01' + $n",                    tagged('d', $n) ],
		[ "to_timestamp($n * 10000.0)",                tagged('z', $n * 10_000_000_000) ],
		[ "ARRAY['$text', NULL]",                      '[' . string($text) . 'N]' ],
		[ 'ROW(' . join(q{,}, map { $_->[0] } @fields) . ')', '(' . join(q{}, map { $_->[1] } @fields) . ')' ]);
}

my @cases = (
	[ q{'ab', 1.50, NULL},                          's2:abn3:1.5N' ],
	[ q{'\x00ff'::bytea},                           "x2:\x00\xff" ],
	[ q{'000102030405060708090a0b0c0d0e0f'::uuid},  'u16:' . pack 'C*', 0 .. 15 ],
	[ q{'ab '::char(4), 0.1::real, 16777216::real}, 's2:abn3:0.1n8:16777216' ],
	[ q{1.17549435e-38::real},                      number('1.1754944e-38') ],
	[ q{'NaN'::real, 'inf'::float8, '-0'::float8},  'n3:NaNn8:Infinityn1:0' ],
	[ q{timestamp '1970-01-01 00:00:01.5'},         'l7:1500000' ],
	[ q{timestamp '294276-12-31 23:59:59.999999'},  'l19:9224318015999999999' ],
	[ q{date '-infinity', timestamptz 'infinity'},  'd9:-Infinityz8:Infinity' ],
	[ q{time '00:01', timetz '00:01-02'},           't8:60000000t14:60000000,-7200' ],
	[ q{interval '1 year -3 days 1 second'},        'i13:12,-3,1000000' ],
	[ q{inet '10.0.0.1/8', inet '::1'},             "a5:\x0a\0\0\1\x08a17:" . "\0" x 15 . "\1\x80" ],
	[ q{macaddr8 '0102030405060708', B'011'},       "m8:\1\2\3\4\5\6\7\x08v3:011" ],
	[ q{numrange(1, NULL), 'empty'::daterange},     'r2:[)n1:1Nr0:' ],
	[ q{ARRAY[[[1], [2]], [[3], [4]]]},             '[[[n1:1][n1:2]][[n1:3][n1:4]]]' ]);
srand 1;
push @cases, map { random_value(2) } 1 .. 600;

my $node = start_node();
query($node, 'CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0');
query($node, 'CREATE EXTENSION idem', 'latin');

for my $database ('postgres', 'latin')
{
	my $sql = join q{}, "SET client_encoding = UTF8;\n",
	  map { "SELECT idem.fingerprint($_->[0]);\n" } @cases;
	my @found = split /\n/, query($node, encode_utf8($sql), $database);
	my @wrong = grep { $found[$_] ne digest($cases[$_][1]) } 0 .. $#cases;

	is(scalar @wrong, 0, "all values agree in database $database") or diag(encode_utf8($cases[ $wrong[0] ][0]));
}

done_testing();
