#!/bin/sh
# Answers questions about a host, as lines of NAME, a tab and VALUE. It changes nothing.
fact() { printf '%s\t%s\n' "$1" "$2"; }
each() { while IFS= read -r line; do fact "$1" "$line"; done; }

for question; do
	subject=${question#*=}
	case $question in
	time) fact time "$(date +%s.%N)" ;;
	arch) fact arch "$(uname -m)" ;;
	ports) cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ local _ state _; do
		[ "$state" != 0A ] || fact ports "$((0x${local##*:}))"
	done ;;
	kubeadm) fact kubeadm "$(kubeadm version -o short 2>/dev/null)" ;;
	kubelet) fact kubelet "$(kubelet --version 2>/dev/null)" ;;
	runtime)
		if version=$(timeout 10 crictl version 2>/dev/null); then
			fact runtime "$(echo "$version" | sed -n 's/^RuntimeVersion: *//p')"
		else
			fact runtime "$(timeout 10 ctr version 2>/dev/null | sed -n '/^Server/,$s/^ *Version: *//p')"
		fi
		;;
	image=*) if crictl inspecti -q "$subject" || ctr -n k8s.io images ls -q | grep -xF -e "$subject"; then fact "$question" yes; fi 2>/dev/null | grep "^image=" ;;
	holds=*) if [ -f "$subject" ] || [ -n "$(find "$subject" -mindepth 1 -maxdepth 1 ! -name lost+found 2>/dev/null)" ]; then fact "$question" yes; fi ;;
	exists=*) if [ -e "$subject" ]; then fact "$question" yes; fi ;;
	socket=*) if [ -S "$subject" ]; then fact "$question" yes; fi ;;
	user=*) fact "$question" "$(id -u -- "$subject" 2>/dev/null)" ;;
	resolve=*) timeout 10 getent ahosts -- "$subject" | cut -d' ' -f1 | uniq | each "$question" ;;
	source=*) ip route get "$subject" 2>/dev/null | sed -n 's/.* src \([^ ]*\).*/\1/p' | each "$question" ;;
	esac
done
exit 0
