#!/bin/sh
# Lists the enabled timers that have etcd in their names, each followed by the files that make it
# up: "timer NAME", and then "file MODE OWNER PATH". It changes nothing.
set -f
file() { if [ -f "$1" ]; then echo "file $(stat -L -c '%a %U' "$1") $1"; fi; }
property() { systemctl show "$1" -p "$2" --value; }

systemctl list-unit-files --no-legend --state=enabled '*etcd*.timer' | while read -r timer _; do
	echo "timer $timer"
	service=$(property "$timer" Unit)
	for unit in "$timer" "$service"; do
		file "$(property "$unit" FragmentPath)"
		for path in $(property "$unit" DropInPaths); do
			# A drop-in for every service belongs to the distribution.
			case $path in *"/$unit.d/"*) file "$path" ;; esac
		done
	done
	for path in $(property "$service" EnvironmentFiles); do
		file "$path"
	done
	for path in $(for step in ExecStartPre ExecStart ExecStartPost; do property "$service" "$step"; done); do
		path=${path#path=}
		case $path in
		/bin/* | /sbin/* | /usr/bin/* | /usr/sbin/*) ;;
		/*) if [ -f "$path" ] && [ "$(head -c 2 "$path")" = '#!' ]; then file "$path"; fi ;;
		esac
	done
done
exit 0
