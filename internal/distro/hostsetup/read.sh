#!/bin/sh
# Prints sections, each of which begins with a record separator and a line that names it. It changes nothing, and
# prints no secret: of a private key only the public half, and of any other key only a digest that is salted with $1.
# $2 is the text of pem.awk. The remaining arguments are each a kind of file and, after a space, its path.
salt=$1 program=$2
shift 2
section() { printf '\036%s\n' "$1"; }

# encryption prints the file with a digest in place of every word that could be a key, wherever it stands.
encryption() {
	section "encryption:$1"
	awk '{
		sub(/(^|[ \t])#.*/, "")
		text = ""
		while (match($0, /[A-Za-z0-9+\/\\]+=*/)) {
			word = substr($0, RSTART, RLENGTH)
			text = text substr($0, 1, RSTART - 1)
			$0 = substr($0, RSTART + RLENGTH)
			if (length(word) < 22 || word ~ /^[a-z\/]+$/) { text = text word; continue }
			gsub(/\\u003[dD]|[\\=]/, "", word)
			print "T" text
			print "K" word
			text = ""
		}
		print "L" text $0
	}' <"$1" | while IFS= read -r piece; do
		case $piece in
		T*) printf %s "${piece#T}" ;;
		K*) printf 'x%.32s' "$(printf %s%s "$salt" "${piece#K}" | sha256sum)" ;;
		L*) printf '%s\n' "${piece#L}" ;;
		esac
	done
}

# content ignores what an editor changes: a byte order mark, comments, blank lines and line ends.
content() {
	section "content:$1"
	{
		printf %s "$salt"
		awk '{ sub(/^\357\273\277/, ""); sub(/[ \t\r]+$/, "") } !/^[ \t]*(#|$)/' <"$1"
	} | sha256sum
}

section clock-before
date +%s.%N
for request; do
	if [ -f "${request#* }" ]; then printf '%s\n' "$request"; fi
done | awk "$program"
for request; do
	shift
	path=${request#* }
	case $request in
	encryption\ *) if [ -f "$path" ]; then encryption "$path"; fi ;;
	content\ *) if [ -f "$path" ]; then content "$path"; fi ;;
	disk\ *) if [ -d "$path" ]; then set -- "$@" "$path"; fi ;;
	esac
done
# Only the directories are left as arguments.
if [ $# -gt 0 ]; then
	section disks
	stat -f -c '%S %b %a %c %d %n' "$@"
	section devices
	stat -L -c '%d %n' "$@"
fi

section boot
sed -n 's/^btime //p' /proc/stat
grep -lsxE 'kube-apiserver|kube-controller|kube-scheduler|etcd|kubelet' /proc/[0-9]*/comm | while read -r comm; do
	process=${comm%/comm}
	# A process in another network namespace is a tenant's pod.
	# shellcheck disable=SC3013 # Every shell that a host may have supports "test -ef".
	[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
	read -r _ name _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ started _ <"$process/stat" || continue
	section "process:$process"
	echo "$started"
	tr '\0' '\n' <"$process/cmdline"
	[ "$name" = '(etcd)' ] || continue
	section "environment:$process"
	tr '\0' '\n' <"$process/environ" | awk -F = '$1 ~ /^ETCD_/ && $1 !~ /PASSWORD|TOKEN/'
done 2>/dev/null
section clock-after
date +%s.%N
