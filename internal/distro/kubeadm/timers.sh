#!/bin/sh
# Finds the systemd timers that maintain the cluster, such as those that back etcd up or renew certificates.

# timer_files prints the files that a timer is made of: its unit, its service, and the scripts that this runs.
timer_files() {
	service=$(sed -n 's/^Unit=//p' "$1" | tail -n 1)
	service=/etc/systemd/system/${service:-$(basename "$1" .timer).service}
	[ -f "$service" ] || return 0
	printf '%s\n' "$1" "$service"
	sed -n 's/^\(ExecStart[A-Za-z]*\|EnvironmentFile\)=[-@+!]*//p' "$service" | tr -d "\"'" | tr ' ' '\n' |
		while IFS= read -r word; do
			case $word in
			/bin/* | /sbin/* | /usr/bin/* | /usr/sbin/* | /etc/kubernetes/*.conf | *.crt | *.key | *.pem | *.log) ;;
			/*) if [ -f "$word" ] && grep -qI . "$word"; then echo "$word"; fi ;;
			esac
		done
}

# cluster_timers prints each file of each enabled timer that mentions the pattern $1, after the timer's name.
cluster_timers() {
	for timer in /etc/systemd/system/*.timer; do
		[ -f "$timer" ] || continue
		systemctl --quiet is-enabled "${timer##*/}" || continue
		files=$(timer_files "$timer")
		[ -n "$files" ] || continue
		if echo "$files" | xargs cat | grep -qE -e "$1"; then
			echo "$files" | while IFS= read -r file; do echo "${timer##*/} $file"; done
		fi
	done
}
