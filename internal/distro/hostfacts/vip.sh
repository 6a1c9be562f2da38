#!/bin/sh
# Prints the facts about keepalived and kube-vip, in the format of facts.sh.
fact() { printf '%s\0%s\n' "$1" "$2"; }
# lines prints its input as the lines of the fact $1.
lines() { while IFS= read -r line || [ -n "$line" ]; do fact "$1" "$line"; done; }

released=/var/lib/kubectl-cp/vip-released.v1
found=false config=''
if [ -d "$released" ]; then fact vip-released yes; fi

# A manifest counts also while it is moved away for a stop.
while IFS= read -r manifest; do
	[ -n "$manifest" ] || continue
	found=true
	lines "vip-manifest:$manifest" <"$manifest"
	# shellcheck disable=SC2013 # The pattern matches no spaces.
	for file in $(sed -n "s/.*[ {]path: *[\"']\?\(\/[^\"',}[:space:]]*\).*/\1/p" "$manifest"); do
		if [ -d "$file" ]; then file=${file%/}/keepalived.conf; fi
		if [ -f "$file" ] && [ "${file##*/}" = keepalived.conf ]; then config=$file; fi
	done
done <<END
$(grep -lsE '^[ -]*image:.*(keepalived|kube-vip)' \
	/etc/kubernetes/manifests/*.y*ml /etc/kubernetes/kubectl-cp-stopped/*.y*ml "$released"/*.y*ml)
END

if [ -z "$config" ] && [ -s /etc/keepalived/keepalived.conf ]; then
	if [ -d "$released" ] || systemctl --quiet is-active keepalived || systemctl --quiet is-enabled keepalived; then
		found=true config=/etc/keepalived/keepalived.conf
	fi 2>/dev/null
fi

if [ -n "$config" ]; then
	fact keepalived-config "$config"
	(
		cd "${config%/*}" || exit
		# shellcheck disable=SC2013 # The shell is to expand these patterns, as keepalived does.
		for file in "$config" $(awk '$1 ~ /^include[rmwba]?$/ { gsub(/["\r]/, ""); print $2 }' "$config"); do
			case $file in /*) ;; *) file=$PWD/$file ;; esac
			if [ -f "$file" ]; then sed 's/auth_pass[[:space:]]*[^[:space:]]*//' "$file" | lines "keepalived:$file"; fi
		done
	)
fi

# shellcheck disable=SC2013 # These paths have no spaces.
for comm in $(grep -lsxE 'keepalived|kube-vip' /proc/[0-9]*/comm); do
	process=${comm%/comm}
	# shellcheck disable=SC3013 # Every shell that a host may have supports "test -ef".
	[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
	if grep -qsx keepalived "$comm"; then
		fact keepalived-running yes
	elif grep -qszixE 'cp_enable=(true|t|1)' "$process/environ"; then
		found=true
		# Its other variables can hold passwords.
		tr '\0' '\n' <"$process/environ" |
			grep -E '^(address|port|cp_enable|cp_namespace|vip_(address|arp|leasename|nodename))=' | lines kube-vip-env
	fi
done

if $found; then
	ss -Hltn 2>/dev/null | awk '{ sub(/.*:/, "", $4); print $4 }' | lines listening
	name=$(sed -n 's/^ *server: *["'\'']\?https:\/\/\([^]:/"'\''[]*\).*/\1/p' /etc/kubernetes/admin.conf 2>/dev/null)
	if [ -n "$name" ]; then timeout 1 getent ahosts "$name" | awk '{ print $1 }' | lines endpoint-address; fi
fi
