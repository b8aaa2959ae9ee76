# shellcheck shell=bash disable=SC2034
# Shared by the scripts in test/.  Sets $top (the checkout) and $cache (scratch
# space that outlives a run and is safe to delete; IDEM_CACHE moves it).

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# The scripts run make themselves, which must not inherit the caller's goals.
unset MAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES

# The server's user must be able to read what we build.
umask 022

die() {
	echo "${0##*/}: $*" >&2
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

# python_env NAME REQUIREMENT...: prints the path of a cached virtual
# environment that holds those packages from PyPI.
python_env() {
	local env=$cache/venv-$1
	shift
	(
		flock 9
		if [[ ! -f $env/requirements || $(<"$env/requirements") != "$*" ]]; then
			echo "Installing from PyPI into $env: $*"
			python3 -m venv --clear "$env" &&
				"$env/bin/pip" install --quiet --disable-pip-version-check "$@" &&
				echo "$*" >"$env/requirements"
		fi
	) 9>"$env.lock" >&2 || die "could not install $*"
	echo "$env"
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
