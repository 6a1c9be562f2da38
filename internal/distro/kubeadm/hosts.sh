#!/bin/sh
# Replaces the entries for one name in /etc/hosts. A pod on the host's network has a copy of the file
# from when it started, so those copies are changed too.
set -e
name=$1 marker=$2 lines=$3 hosts=$4 pods=$5
for file in "$hosts" "$pods"/*/etc-hosts; do
	[ "$file" = "$hosts" ] || grep -qsF -e "$name" "$file" || continue
	others=$(NAME=$name MARKER=$marker awk '
		index($0, ENVIRON["MARKER"]) == 1 { next }
		{
			sub(/\r$/, "")
			found = 0; names = 0; rest = $1
			for (i = 2; i <= NF && $1 !~ /^#/ && $i !~ /^#/; i++) {
				if (tolower($i) == tolower(ENVIRON["NAME"])) found = 1
				else { rest = rest " " $i; names++ }
			}
			if (!found) print
			else if (names > 0) print rest
		}' "$file")
	# The file is written in place, because it is mounted into containers.
	printf '%s\n%s\n' "$others" "$lines" >"$file"
done
