# shellcheck shell=bash disable=SC2034
# Shared by the project's scripts.  Sets:
#
#   $top     the checkout
#   $version idem's
#   $output  where logs and results go: the checkout, or IDEM_OUTPUT inside it
#   $cache   scratch space that outlives a run and is safe to delete; IDEM_CACHE
#            moves it

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
output=$top${IDEM_OUTPUT:+/$IDEM_OUTPUT}
version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$top/idem.control")

# The scripts run make themselves, which must not inherit the caller's goals.
unset MAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES

# The server's user must be able to read what we build.
umask 022

die() {
	echo "$0: $*" >&2
	exit 1
}

# Not under $HOME, which the server's user cannot enter when we are root.
cache=${IDEM_CACHE:-${TMPDIR:-/tmp}/idem-cache-$EUID}
mkdir -p "$cache"
[[ -O $cache && ! -L $cache ]] || die "$cache is not a directory of yours: set IDEM_CACHE"

# PostgreSQL refuses to run as root.  "${as_server[@]}" COMMAND runs a command
# as the server's user, and give_to_server hands files over to that user.
as_server=(setpriv)
if ((EUID == 0)); then
	as_server+=(--reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

give_to_server() {
	((EUID != 0)) || chown -R "nobody:$(id -g nobody)" "$@"
}

# Prints the compiler flags that a server's headers need on this machine.
# conda-forge's PostgreSQL 18 was configured where <xlocale.h> exists.
header_flags() {
	if grep -qs '^#define HAVE_XLOCALE_H' "$("$1" --includedir-server)/pg_config.h"; then
		mkdir -p "$cache/include"
		[[ -f $cache/include/xlocale.h ]] || touch "$cache/include/xlocale.h"
		echo "-idirafter $cache/include"
	fi
}

# What a crash, a failed assertion or UBSan leaves in a server's log.
crash_pattern='was terminated by signal|^TRAP: | PANIC: |: runtime error: '

# shellcheck source=test/lib/setup.sh
. "$top/test/lib/setup.sh"
