#!/bin/sh
# Finds the systemd timers that maintain a cluster, such as those that back up etcd or renew certificates.

unit_property() { systemctl show "$1" -p "$2" --value; }
print_if_file() { if [ -f "$1" ]; then echo "$1"; fi; }

# timer_files prints the files that another host needs to run the timer $1: its unit, its service, their
# drop-ins, and the environment files, scripts and configuration files that the service names.
timer_files() (
	set -f
	service=$(unit_property "$1" Unit) || return 0
	[ -n "$service" ] || return 0
	for unit in "$1" "$service"; do
		print_if_file "$(unit_property "$unit" FragmentPath)"
		for file in $(unit_property "$unit" DropInPaths); do
			# A drop-in for every service belongs to the distribution.
			case $file in *"/$unit.d/"*) print_if_file "$file" ;; esac
		done
	done
	for file in $(unit_property "$service" EnvironmentFiles); do
		print_if_file "$file"
	done
	commands=$(for step in ExecStartPre ExecStart ExecStartPost; do unit_property "$service" "$step"; done)
	for word in $(printf '%s\n' "$commands" | tr -d "\"'"); do
		file=${word#path=}
		case $file in
		# Every host has its own packages, credentials and logs.
		/bin/* | /sbin/* | /usr/bin/* | /usr/sbin/* | /etc/kubernetes/*.conf | *.crt | *.key | *.pem | *.log) ;;
		/*) if [ -f "$file" ] && grep -qI . "$file"; then echo "$file"; fi ;;
		esac
	done
)

# cluster_timers prints "TIMER FILE" for each file of each enabled, locally installed timer whose files
# mention the pattern $1.
cluster_timers() {
	for timer in /etc/systemd/system/*.timer; do
		[ -f "$timer" ] || continue
		timer=${timer##*/}
		systemctl --quiet is-enabled "$timer" || continue
		files=$(timer_files "$timer")
		[ -n "$files" ] || continue
		if echo "$files" | xargs cat | grep -qE -e "$1"; then
			echo "$files" | while IFS= read -r file; do echo "$timer $file"; done
		fi
	done
}
