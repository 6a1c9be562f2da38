#!/bin/sh
# Runs the operator's command on a host, and reboots it, once each for the operation $1. $2 is the function to run,
# with any arguments. It follows components.sh.
# shellcheck disable=SC2154 # components.sh sets the other variables.
id=$1
shift
dir=/var/lib/kubectl-cp/reboot.v1
unit=kubectl-cp-run
vip_released=/var/lib/kubectl-cp/vip-released.v1

boot_id() { cat /proc/sys/kernel/random/boot_id; }
recorded() { sed -n "s/^$id //p" "$dir/$1" 2>/dev/null || true; }
record() { echo "$id $2" >"$dir/$1" && sync "$dir/$1"; }

# required prints whether the host needs a reboot: yes, no, or why that cannot be told.
required() {
	if [ -e /run/reboot-required ] || has_new_kernel; then
		echo yes
	elif command -v needs-restarting >/dev/null; then
		ask_red_hat needs-restarting -r
	elif command -v dnf >/dev/null; then
		ask_red_hat dnf needs-restarting -r
	elif [ -e /etc/debian_version ]; then
		echo no
	else
		echo "it is not Debian's kind, and has no needs-restarting"
	fi
}

# On Debian itself, a kernel's package writes /run/reboot-required only if unattended-upgrades is installed.
has_new_kernel() {
	booted=$(sed -n 's/^btime //p' /proc/stat)
	[ -n "$(find /boot/ -maxdepth 1 -name 'vmlinu[xz]-*' -newerct "@$booted" 2>/dev/null)" ]
}

# The exit code 1 also stands for any failure, such as that of a dnf without the plugin.
ask_red_hat() {
	if answer=$("$@" 2>&1 </dev/null); then
		echo no
	elif echo "$answer" | grep -qi 'reboot is required'; then
		echo yes
	else
		echo "$* failed: $(echo "$answer" | tail -n 1)"
	fi
}

# prepare has the next boot start the control plane that we have stopped, so that the host recovers without us. That
# waits for $1 seconds, in which we may start each component after the one that it needs.
prepare() {
	(umask 077 && mkdir -p "$dir")
	cat >"$dir/at-boot" <<-END
		for _ in \$(seq $1); do [ -d $stopped ] || break; sleep 1; done
		find $stopped -mindepth 1 -maxdepth 1 -exec mv {} $manifests/ ';' 2>/dev/null && rmdir $stopped
		rm -f $units/multi-user.target.wants/kubectl-cp-boot.service $units/kubectl-cp-boot.service $dir/at-boot
	END
	if [ -d "$stopped" ]; then at_boot kubectl-cp-boot "/bin/sh $dir/at-boot"; fi
}

# begin_command starts its input, which has $1 bytes, in a unit of its own. There it outlives our connection, and
# even a restart of sshd.
begin_command() {
	if [ "$(recorded status)" = 0 ] || [ -n "$(recorded command)" ]; then return; fi
	if systemctl --quiet is-active "$unit"; then fail "the command of an earlier run is still running, as $unit"; fi
	prepare 0
	cat >"$dir/command.sh"
	[ "$(wc -c <"$dir/command.sh")" -eq "$1" ] || fail "the command arrived incomplete"
	cat >"$dir/run" <<-END
		export HOME=/root DEBIAN_FRONTEND=noninteractive
		/bin/sh $dir/command.sh >$dir/command.log 2>&1
		echo "$id \$?" >$dir/status
		rm -f $dir/command.sh $dir/run
	END
	rm -f "$dir/status" "$dir/command.log"
	systemd-run --quiet --collect --unit "$unit" /bin/sh "$dir/run"
	record command begun
}

# command_state prints "running", "lost" or the exit code, and then the end of the output.
command_state() {
	state=lost
	if systemctl --quiet is-active "$unit"; then state=running; fi
	status=$(recorded status)
	echo "${status:-$state}"
	tail -c 600 "$dir/command.log" 2>/dev/null || true
}

# forget_command lets a command that has failed be run again.
forget_command() {
	rm -f "$dir/command" "$dir/status"
	cancel_at_boot kubectl-cp-boot
}

# reboot_state prints "back" after the reboot, "skipped" if none was needed, "begun" before it, or nothing.
reboot_state() {
	case $(recorded reboot) in
	"") ;;
	skipped) echo skipped ;;
	"$(boot_id)") echo begun ;;
	*) echo back ;;
	esac
}

# begin_reboot reboots after $2 seconds, which are for a caller that runs on this host.
# If $1 is true, it does so only if that is required.
begin_reboot() {
	case $(reboot_state) in back | skipped) return ;; esac
	if [ "$(systemctl is-system-running)" = stopping ]; then return; fi
	if [ "$2" = 0 ]; then prepare 90; else prepare 0; fi
	if [ "$1" = true ] && [ "$(required)" = no ]; then
		cancel_at_boot kubectl-cp-boot
		record reboot skipped
		return
	fi
	# keepalived would take the virtual IP at the boot, before the host can serve it.
	if [ -d "$vip_released" ] && systemctl --quiet is-enabled keepalived 2>/dev/null; then
		: >"$vip_released/enable"
		systemctl --quiet disable keepalived
	fi
	record reboot "$(boot_id)"
	if [ "$2" = 0 ]; then
		systemctl --no-block reboot
	else
		systemd-run --quiet --collect --on-active "$2" --timer-property AccuracySec=1 systemctl reboot
	fi || { rm -f "$dir/reboot" && cancel_at_boot kubectl-cp-boot && exit 1; }
}

"$@"
