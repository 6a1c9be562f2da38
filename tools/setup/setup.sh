#!/bin/bash
# Installs what the tests need: setup.sh GROUP..., with the groups of packages.txt. The group lab also fills the
# lab's cache.
#
# An installation that fails is an error. What this machine has no means to install, for want of root, apt-get or
# conda, is only listed, since the tests that need it are skipped. Under CI=true that is an error too.
set -euo pipefail
cd "$(dirname "$0")/../.."

groups=" ${*:?usage: setup.sh GROUP...} "
tools=${XDG_CACHE_HOME:-$HOME/.cache}/kubectl-cp/tools
incomplete=

say() { echo "setup: $*" >&2; }

cannot() {
	say "*** NOT INSTALLED: $* ***"
	incomplete=true
}

# wanted SOURCE prints a program and its package on each line.
wanted() {
	awk -v groups="$groups" -v source="$1" \
		'$3 == source && index(groups, " " $1 " ") && !seen[$2]++ { print $2, $4 }' tools/setup/packages.txt
}

present() {
	case $1 in
	/*) [ -e "$1" ] ;;
	*) command -v "$1" >/dev/null ;;
	esac
}

missing_from_debian() {
	wanted debian | while read -r program package; do
		present "$program" || echo "$package"
	done | sort -u | xargs
}

# lock holds a lock until the calling subshell ends, since several checkouts may be set up at once.
lock() {
	mkdir -p "$tools"
	exec 9>"$tools/setup.lock"
	if present flock; then flock 9; fi
}

# apt_install runs in a subshell, so that its trap and its lock end with it.
apt_install() (
	lock
	# The tests start their own servers on loopback, so no package may start its service.
	policy=/usr/sbin/policy-rc.d
	if [ ! -e $policy ]; then
		trap 'rm -f $policy' EXIT
		printf '#!/bin/sh\nexit 101\n' >$policy
		chmod +x $policy
	fi
	export DEBIAN_FRONTEND=noninteractive
	options=(-qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold)
	log=$tools/apt.log
	if ! { apt-get "${options[@]}" update && apt-get "${options[@]}" install -y --no-install-recommends "$@"; } \
		</dev/null >"$log" 2>&1; then
		tail -n 40 "$log" >&2
		exit 1
	fi
)

from_debian() {
	local packages
	packages=$(missing_from_debian)
	[ -n "$packages" ] || return 0
	if [ "$(id -u)" != 0 ] || ! present apt-get; then
		cannot "$packages: that takes root and apt-get"
		return
	fi
	say "installing $packages"
	# shellcheck disable=SC2086 # Each word is a package.
	apt_install $packages
	packages=$(missing_from_debian)
	if [ -n "$packages" ]; then
		say "installed $packages, but what packages.txt expects of it is still missing. Is /usr/sbin on PATH?"
		exit 1
	fi
}

# conda_install CLIENT PACKAGE PREFIX PROGRAM makes the link last, so that a killed run is never trusted.
conda_install() (
	lock
	[ ! "$tools/bin/$4" -ef "$3/bin/$4" ] || exit 0
	say "installing $2"
	rm -rf "$3"
	"$1" create --yes --quiet --prefix "$3" --override-channels --channel conda-forge "$2" </dev/null >/dev/null
	if [ ! -x "$3/bin/$4" ]; then
		say "$2 has no program $4"
		exit 1
	fi
	mkdir -p "$tools/bin"
	ln -sfn "$3/bin/$4" "$tools/bin/$4"
)

from_conda() {
	local client program package prefix
	client=$(command -v micromamba || command -v mamba || command -v conda || true)
	while read -r program package; do
		prefix=$tools/conda/$program-${package//=/-}
		if [ "$tools/bin/$program" -ef "$prefix/bin/$program" ]; then
			continue
		elif [ -n "$client" ]; then
			conda_install "$client" "$package" "$prefix" "$program"
		elif ! present "$program"; then
			cannot "$package: that takes micromamba, mamba or conda"
		fi
	done < <(wanted conda)
}

fill_lab_cache() {
	local reason
	go -C test build -o "$tools/lab" ./lab/cmd/lab
	if reason=$("$tools/lab" check 2>&1); then
		"$tools/lab" build
	else
		cannot "$reason"
	fi
}

from_debian
from_conda
if [[ $groups == *" lab "* ]]; then
	fill_lab_cache
fi
[ -z "$incomplete" ] || [ "${CI:-}" != true ]
