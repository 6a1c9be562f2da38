#!/bin/sh
# Tries new files for the component $1, and puts the old ones back unless it becomes ready with them. $2 is the
# function to run, with any arguments. It follows components.sh. A transient unit does the work, and needs
# neither kubectl-cp nor the API. If the host loses its power meanwhile, that unit runs again at the boot.
#
# A trial's directory holds this script, its settings, one file each, and for each file N that it replaces N.path,
# N.new and, if there was one, N.old. Its verdict is "kept", or "reverted" followed by the reason.
# shellcheck disable=SC2154 # components.sh sets the other variables.
component=$1
shift
dir=/var/lib/kubectl-cp/trial.v1/$component
unit=kubectl-cp-trial-$component
node_certificate=/var/lib/kubelet/pki/kubelet-client-current.pem

setting() { cat "$dir/$1" 2>/dev/null || true; }
pids() { pids_of "$(setting program)" "$(setting argument)" | xargs; }
is_service() { [ "$(setting program)" != "$component" ]; }
is_watched() { systemctl --quiet is-active "$unit" "$unit-boot"; }
is_open() { [ -d "$dir" ] && [ ! -e "$dir/verdict" ]; }

# put installs the copies with the suffix $1. The manifest is the last, so that the others are there when it is read.
put() {
	for entry in "$dir"/*.path; do
		file=$(cat "$entry") copy=${entry%.path}.$1
		if [ ! -e "$copy" ]; then rm -f "$file" && continue; fi
		if cmp -s "$copy" "$file"; then continue; fi
		mkdir -p "${file%/*}/"
		# The kubelet ignores a name that begins with a dot.
		temporary=${file%/*}/.kubectl-cp.trial
		cp -p "$copy" "$temporary" && touch "$temporary" && sync "$temporary" && mv -f "$temporary" "$file" ||
			return
	done
}

# edits_manifest is false for a service, and if only other files change. It sets manifest to the last path.
edits_manifest() {
	for entry in "$dir"/*.path; do manifest=$(cat "$entry"); done
	! is_service && ! cmp -s "${entry%.path}.old" "${entry%.path}.new"
}

has_ended() { [ -z "$(pids)" ]; }
has_started() { [ -n "$(pids)$(new_logs)" ]; }

# An apiserver whose etcd is gone lets each of the kubelet's calls time out, and the kubelet then takes over a minute
# to start a new pod. So such a dependent is stopped until the component has started.
parked=$manifests/.kubectl-cp.dependent
stop_dependent() {
	dependent=$(setting dependent)
	if [ -z "$dependent" ] || [ ! -e "$manifests/$dependent.yaml" ]; then return; fi
	mv "$manifests/$dependent.yaml" "$parked"
	sleep 1
	for pid in $(pids_of "$dependent" ""); do kill -KILL "$pid" 2>/dev/null || true; done
}
start_dependent() {
	if [ -z "$(setting dependent)" ] || [ ! -e "$parked" ]; then return; fi
	within 30 has_started
	mv "$parked" "$manifests/$(setting dependent).yaml"
}

# replace is put, and has the component restarted. With $2, that signal ends it at once.
replace() {
	if edits_manifest; then
		stop_dependent
		rm -f "$manifest"
		for pid in ${2:+$(pids)}; do kill -s "$2" "$pid" 2>/dev/null || true; done
		sleep 1 # Looking for its end would slow the start of its shutdown, in which an apiserver answers 503.
		within 360 has_ended
		within 8 pod_is_gone
		echo none >"$dir/old-logs"
		touch "$dir/id"
		put "$1"
	elif ! put "$1"; then
		return 1
	elif [ -n "$2" ] && ! is_service; then
		for pid in $(pids); do kill -s "$2" "$pid" 2>/dev/null || true; done
	else
		restart "$(setting program)" "$(setting argument)"
	fi
}

# status_of prints the HTTP status of a URL, for a client with the certificate $2 and the key $3, if any.
status_of() {
	curl -sgk --noproxy '*' --max-time 3 -o /dev/null -w '%{http_code}' ${2:+--cert "$2"} ${3:+--key "$3"} "$1" || true
}
probe() { status_of "$(setting url)" "$(setting cert)" "$(setting key)"; }
# An apiserver can be ready, and yet accept nobody's certificate.
admits_kubelet() { [ "$(status_of "$(setting login-url)" "$node_certificate")" = 200 ]; }

logs() { find /var/log/pods -path "*_$component-*/$component/*.log" "$@" 2>/dev/null || true; }
new_logs() { logs -size +0 -newer "$dir/id" | grep -vxF -f "$dir/old-logs" || true; }
journal() { journalctl --no-pager -q -o cat -n 200 --since "@$(stat -c %Y "$dir/id")" -u "$1" 2>/dev/null || true; }

# own_error prints the line of its input that most likely says why a program has failed.
own_error() {
	sed 's/^[^ ]* std[a-z]* [FP] //' | awk '
		/^Error: |^panic: |^flag provided but|^invalid (boolean )?value/ { fatal = $0 }
		/"command failed"|"level":"(fatal|panic)"/ { fatal = $0 }
		/^[EF][0-9][0-9][0-9][0-9] |"level":"error"|failed to verify flags/ { error = $0 }
		NF { last = $0 }
		END { print substr(fatal != "" ? fatal : error != "" ? error : last, 1, 600) }'
}
last_error() {
	if is_service; then
		journal "$(setting program)" | grep -v "^$(setting program): " | own_error
	else
		new_logs | xargs -r ls -t | head -n 1 | xargs -r tail -n 2000 | own_error
	fi
}

conclude() {
	printf '%s\n' "$@" >"$dir/verdict.new"
	sync "$dir/verdict.new"
	mv "$dir/verdict.new" "$dir/verdict"
	cancel_at_boot "$unit-boot"
}

# revert puts the old files back, for the reason $1.
revert() {
	pids >"$dir/undone-pids"
	if is_service; then systemctl reset-failed "$(setting program)"; fi
	# An apiserver would take a minute over its watches, and the node is out of service. etcd has data to flush.
	signal=KILL
	if [ "$component" = etcd ]; then signal=TERM; fi
	if has_ended || [ "$(pids)" != "$(setting old-pids)" ]; then
		replace old "$signal"
	else
		: >"$dir/undone-pids"
		put old
	fi
	start_dependent
	conclude reverted "$1"
}

# count_exits sets exits, and error to the cause of the latest. A static pod has a log for each of its runs.
count_exits() {
	if is_service; then
		case $(systemctl show "$(setting program)" -p SubState --value) in
		failed | auto-restart*) exits=2 error=$(last_error) ;;
		esac
		return
	fi
	found=$(new_logs)
	[ -z "$(pids)" ] || return 0
	for log in $found; do
		case " $ended " in *" $log "*) continue ;; esac
		ended="$ended $log" exits=$((exits + 1)) error=$(last_error)
	done
}

# judge prints why the trial has failed, or nothing once the same new process has been ready for a few probes.
judge() {
	began=$(now) seen=$(now) exits=0 ended='' good=0 denied=0 previous=''
	while sleep 0.3; do
		current=$(pids)
		if [ -n "$current" ] && [ "$current" = "$(setting old-pids)" ]; then
			seen=$(now)
			[ $((seen - began)) -lt 120 ] || { echo "the old process has not ended" && return; }
			continue
		fi
		if [ "$current" != "$previous" ]; then previous=$current good=0 since=$(now); fi
		count_exits
		[ "$exits" -lt 2 ] || { echo "it exits as it starts: $error" && return; }
		if [ -z "$current" ] && [ "$exits" = 0 ] && [ $(($(now) - seen)) -gt 60 ]; then
			echo "it was not started: $(journal kubelet | grep -F "$component" | own_error)"
			return
		fi
		status=$(probe)
		if [ "$status" = 401 ]; then denied=$((denied + 1)); fi
		[ "$denied" -lt 5 ] || { echo "$(setting url) answers 401, so the kubelet would keep restarting it" && return; }
		if [ -n "$current" ] && [ "$status" = 200 ]; then good=$((good + 1)); else good=0; fi
		if [ "$good" -ge 4 ]; then judge_ready && return; fi
		# The old files are no better for a component that was not ready with them either.
		if [ -n "$current" ] && [ ! -e "$dir/was-ready" ] && [ $(($(now) - since)) -gt 25 ]; then return; fi
		if [ $(($(now) - seen)) -gt "$(setting limit)" ]; then
			echo "it is not ready after $(setting limit) s: ${error:-$(last_error)}"
			return
		fi
	done
}

judge_ready() {
	if [ -e "$dir/admitted" ] && ! admits_kubelet && sleep 3 && ! admits_kubelet; then
		echo "it is ready, but no longer accepts the kubelet's certificate"
	elif is_service; then
		# etcd exits for a flag that it does not know, but only warns of such a variable.
		journal "$(setting program)" | grep -F 'unrecognized environment variable' | grep -F -f "$dir/variables" |
			own_error | sed 's/^./it does not know that flag: &/'
	fi
}

# watch is what the unit runs.
watch() {
	is_open || return 0
	# A manifest is missing if the power failed in the middle of a revert.
	if [ -e "$dir/replaced" ] && put new || replace new; then
		: >"$dir/replaced"
		start_dependent
		reason=$(judge)
	else
		reason="its files could not be written"
	fi
	if [ -n "$reason" ]; then revert "$reason"; else conclude kept; fi
}

start_watching() { systemd-run --quiet --collect --unit "$unit" /bin/sh "$dir/script" "$component" watch; }

# begin takes NAME=VALUE for each setting, then --, then the paths. Its input has a line of base64 for this script
# and for each file, and then the word "end". It prints the IDs of the old processes.
begin() {
	if is_open || is_watched; then fail "an earlier change of $component is still on trial"; fi
	command -v curl >/dev/null || fail "curl is not installed"
	final=$dir dir=$dir.new
	rm -rf "$dir"
	(umask 077 && mkdir -p "$dir")
	cat >"$dir/input"
	[ "$(tail -n 1 "$dir/input")" = end ] || fail "the files arrived incomplete"
	while [ "$1" != -- ]; do printf '%s\n' "${1#*=}" >"$dir/${1%%=*}" && shift; done
	shift
	require_kubelet "$(setting program)"
	sed -n 1p "$dir/input" | base64 -d >"$dir/script"
	line=1
	for file; do
		line=$((line + 1))
		entry=$dir/$((1000 + line))
		file=$(readlink -m "$file")
		[ ! -d "$file" ] || fail "$file is a directory"
		printf '%s\n' "$file" >"$entry.path"
		if [ -e "$file" ]; then cp -p "$file" "$entry.old" && cp -p "$file" "$entry.new"; fi
		(umask 077 && sed -n "${line}p" "$dir/input" | base64 -d >"$entry.new")
	done
	rm "$dir/input"
	if [ "$(probe)" = 200 ]; then : >"$dir/was-ready"; fi
	if [ -n "$(setting login-url)" ] && admits_kubelet; then : >"$dir/admitted"; fi
	pids >"$dir/old-pids"
	{ echo none && logs -printf '%T@ %p\n' | sort -rn | sed -n '1s/^[^ ]* //p'; } >"$dir/old-logs"
	touch "$dir/id"
	sync "$dir"/*
	rm -rf "$final"
	mv "$dir" "$final"
	dir=$final
	at_boot "$unit-boot" "/bin/sh $dir/script $component watch"
	start_watching || { cancel_at_boot "$unit-boot" && rm -rf "$dir" && exit 1; }
	setting old-pids
}

# state prints the trial's ID, then "open" or its verdict. It prints nothing if there is no trial.
state() {
	[ -d "$dir" ] || return 0
	setting id
	cat "$dir/verdict" 2>/dev/null || echo open
}

# resume watches an open trial again if its unit was stopped.
resume() { if is_open && ! is_watched; then start_watching; fi; }

# undo reverts a trial that was kept, because something else has turned out to be wrong with the node. The process
# may be serving by now, so it ends gracefully. It prints the IDs of the old processes.
undo() {
	[ "$(setting verdict)" = kept ] || return 0
	pids >"$dir/undone-pids"
	put old
	# The kubelet restarts a pod whose manifest has changed, and a second SIGTERM would end an apiserver at once.
	edits_manifest || restart "$(setting program)" "$(setting argument)"
	conclude reverted "the node did not recover"
	setting undone-pids
}

# recovered prints "yes" once a process that has read the old files is ready.
recovered() {
	if [ "$(pids)" != "$(setting undone-pids)" ] && [ "$(probe)" = 200 ]; then echo yes; fi
}

# end deletes the copies of the files.
end() {
	if is_open; then return 0; fi
	rm -rf "$dir" || true
	rmdir --ignore-fail-on-non-empty "${dir%/*}" 2>/dev/null || true
}

"$@"
