#!/bin/sh
# Changes the configuration file $1 of the proxy $2, which is haproxy or nginx. The proxy may be a service or a
# container, so it is found through /proc, by the file that it reads. $3 is the function to run, with any arguments.
# Every shell that a host may have supports "test -ef".
# shellcheck disable=SC3013
set -e
file=$(readlink -f "$1") program=$2
shift 2

fail() {
	echo "$*" >&2
	exit 1
}
# read_status sets value to the first word of the field $2 in the status of process $1, and fails if that has exited.
read_status() {
	{
		while read -r name value _; do
			if [ "$name" = "$2:" ]; then return 0; fi
		done <"/proc/$1/status"
	} 2>/dev/null
	return 1
}
arguments() { tr '\0' '\n' 2>/dev/null <"/proc/$1/cmdline" || true; }
in_container() { [ ! "/proc/$1/ns/mnt" -ef /proc/self/ns/mnt ]; }
checksum() { sha256sum <"$1" | cut -d' ' -f1; }

# config_paths prints the files and directories that the command line of process $1 names as its configuration.
config_paths() {
	if [ "$program" = haproxy ]; then
		arguments "$1" | sed -n '/^-f$/{n;p;}'
	else
		# nginx rewrites its command line as one string.
		arguments "$1" | tr ' ' '\n' | sed -n '/^-c$/{n;p;}' | grep . || echo /etc/nginx/nginx.conf
	fi
}

# path_seen_by prints the path by which process $1 reads our file, or nothing.
path_seen_by() {
	root=
	if in_container "$1"; then root=/proc/$1/root; fi
	config_paths "$1" | while IFS= read -r named; do
		case $named in /*) ;; *) named=$(readlink "/proc/$1/cwd" || true)/$named ;; esac
		for candidate in "$root$named" "$root$named"/*.cfg; do
			if [ "$candidate" -ef "$file" ]; then
				echo "${candidate#"$root"}"
				break 2
			fi
		done
	done
}

# listening_among prints those of the processes $2... that have a listening TCP socket in the network of process $1.
listening_among() {
	net=/proc/$1/net
	shift
	for pid; do
		shift
		set -- "$@" "/proc/$pid/fd"
	done
	{
		grep -hF ' 0A ' "$net/tcp" "$net/tcp6" || true
		find "$@" -lname 'socket:*' -printf '%h %l\n' || true
	} 2>/dev/null | awk '
		$4 == "0A" { listens["socket:[" $10 "]"] = 1 }
		NF == 2 && ($2 in listens) && !seen[$1]++ { split($1, path, "/"); printf " %s", path[3] }'
}

# find_processes sets workers to the processes that accept connections under our file. One that only finishes its
# old connections is left out. main is their master, or the worker itself, and seen_as is its path to the file.
find_processes() {
	workers='' main='' seen_as='' pids=' ' children='' roots=''
	# shellcheck disable=SC2013 # These paths have no spaces.
	for comm in $(grep -lsx "$program" /proc/[0-9]*/comm); do
		pid=${comm%/comm}
		pids="$pids${pid#/proc/} "
	done
	for pid in $pids; do
		read_status "$pid" PPid || continue
		case $pids in
		*" $value "*) children="$children $value:$pid" ;;
		*) roots="$roots $pid" ;;
		esac
	done
	for candidate in $roots; do
		path=$(path_seen_by "$candidate")
		[ -n "$path" ] || continue
		own=
		for child in $children; do
			if [ "${child%:*}" = "$candidate" ]; then own="$own ${child#*:}"; fi
		done
		# shellcheck disable=SC2086 # It is a list.
		listening=$(listening_among "$candidate" ${own:-$candidate})
		if [ -n "$listening" ]; then workers=$workers$listening main=$candidate seen_as=$path; fi
	done
}

has_master() { case "$workers " in *" $main "*) return 1 ;; esac; }
binary() { readlink "/proc/$main/exe" | sed 's/ (deleted)$//'; }

# An HAProxy without a master is reloaded by starting another. Anything that watches the old process would
# take its exit for a crash, so that works only for a daemon that nothing supervises.
is_unsupervised_daemon() {
	if [ "$program" != haproxy ] || in_container "$main"; then return 1; fi
	if [ -d /run/systemd/system ] && grep -q '\.service$' "/proc/$main/cgroup"; then return 1; fi
	if arguments "$main" | grep -qxE -e '-db?'; then return 1; fi
	arguments "$main" | grep -qx -e -D || grep -qE '^[[:space:]]*daemon([[:space:]#]|$)' "$file"
}

require_reloadable() {
	find_processes
	[ -n "$main" ] || fail "no running $program reads $file;" \
		"start it, or restart its pod if an editor has replaced the file since the pod started"
	has_master || is_unsupervised_daemon ||
		fail "$program (process $main) has no master process, so it cannot reload without dropping its connections;" \
			"restart it in master-worker mode (-W)"
}

require_container() {
	find_processes
	[ -n "$main" ] && in_container "$main"
}

# run_check has the running proxy's own binary check the copy, where that proxy runs and as its user.
run_check() {
	if [ "$program" = haproxy ]; then set -- -c -f; else set -- -t -c; fi
	if [ "$program" = nginx ] && [ -n "$main" ]; then
		# The file may depend on directives from the command line, such as load_module.
		directives=$(arguments "$main" | sed -n 's/.* -g \(.*;\).*/\1/p')
		if [ -n "$directives" ]; then set -- -g "$directives" "$@"; fi
	fi
	if [ -z "$main" ]; then
		"$program" "$@" "$copy"
	elif ! in_container "$main"; then
		"$(binary)" "$@" "$copy"
	else
		# A container that mounts the file alone does not see a copy beside it.
		visible=${seen_as%/*}/${copy##*/}
		[ -e "/proc/$main/root$visible" ] || visible=/dev/stdin
		read_status "$main" Uid && uid=$value
		read_status "$main" Gid && gid=$value
		nsenter -t "$main" -m -p -w -S "$uid" -G "$gid" "$(binary)" "$@" "$visible" <"$copy"
	fi
}

# stage checks the new content from standard input, which must have the checksum $2. The file must still have $1.
# The copies are dot-files without an extension, which a proxy that reads the whole directory ignores.
stage() {
	copy=$(mktemp "${file%/*}/.kubectl-cp.XXXXXX")
	backup=$copy-old
	trap 'rm -f "$copy" "$backup"' EXIT
	cp -a "$file" "$copy"
	cp -a "$file" "$backup"
	cat >"$copy"
	[ "$(checksum "$copy")" = "$2" ] || fail "the new file arrived incomplete"
	if ! output=$(run_check 2>&1); then
		fail "$program rejects the new file: $(echo "$output" | grep -E 'ALERT|emerg' || echo "$output")"
	fi
	# A container that mounts the file alone would go on seeing the old one after a rename.
	in_place=false
	if [ -n "$main" ] && in_container "$main"; then
		[ -e "/proc/$main/root${seen_as%/*}/${copy##*/}" ] || in_place=true
		if grep -qF -e " $seen_as " "/proc/$main/mountinfo"; then in_place=true; fi
	fi
	sync "$copy" "$backup"
	[ "$(checksum "$file")" = "$1" ] || exit 75
}

install() {
	if ! $in_place; then
		mv -f "$1" "$file"
	elif ! cat "$1" >"$file"; then
		trap - EXIT
		fail "$file is incomplete; its previous content is in $backup"
	fi
	sync "$file" "${file%/*}/"
}

# poll runs a command until it succeeds, for at most 10 seconds.
poll() {
	deadline=$(($(cut -d. -f1 /proc/uptime) + 10))
	until "$@"; do
		[ "$(cut -d. -f1 /proc/uptime)" -le "$deadline" ] || return 1
		sleep 0.05
	done
}

# A master that is still busy with the previous reload would ignore the signal. $1 is the signal's bit.
handles_signal() {
	read_status "$main" SigCgt || return 1
	caught=${value#"${value%????}"}
	read_status "$main" SigBlk || return 1
	blocked=${value#"${value%????}"}
	[ $((0x$caught & ~0x$blocked & $1)) -ne 0 ]
}

start_successor() {
	skipping=false
	set --
	while IFS= read -r argument; do
		# The process IDs from the previous reload may belong to other processes by now.
		case $skipping:$argument in
		*:-sf | *:-st) skipping=true ;;
		true:[0-9]*) ;;
		*) skipping=false && set -- "$@" "$argument" ;;
		esac
	done <<-END
		$(arguments "$main" | sed 1d)
	END
	# The daemon must not inherit the host's lock. $workers is a list.
	# shellcheck disable=SC2086
	"$(binary)" "$@" -sf $workers </dev/null >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
}

# A reload that fails leaves the old workers serving, and tells the sender of the signal nothing.
workers_replaced() {
	find_processes
	[ -n "$workers" ] || return 1
	for pid in $old_workers; do
		case "$workers " in *" $pid "*) return 1 ;; esac
	done
}

reload() {
	[ -n "$main" ] || return 1
	if ! has_master; then
		old_workers=$workers
		start_successor && poll workers_replaced
		return
	fi
	if [ "$program" = haproxy ]; then signal=USR2 bit=2048; else signal=HUP bit=1; fi
	poll handles_signal "$bit" || return 1
	# Another reload may have ended during that wait, and its workers may have read the old file.
	find_processes
	[ -n "$main" ] || return 1
	old_workers=$workers
	kill -s "$signal" "$main" && poll workers_replaced
}

write() {
	find_processes
	stage "$@"
	install "$copy"
}

apply() {
	require_reloadable
	stage "$@"
	install "$copy"
	if reload; then return; fi
	install "$backup"
	# A worker that started late would otherwise keep the new configuration.
	find_processes
	reload || true
	fail "no new worker took over after the reload, so the previous file was put back; see the log of $program"
}

"$@"
