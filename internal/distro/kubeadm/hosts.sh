#!/bin/sh
# Replaces the entries for one name in /etc/hosts, at the place of the first. A pod on the host's network has a copy
# of the file from when it started, so those copies are changed too.
set -e
name=$1 marker=$2 lines=$3 hosts=$4 pods=$5
for file in "$hosts" "$pods"/*/etc-hosts; do
	[ "$file" = "$hosts" ] || grep -qsF -e "$name" "$file" || continue
	content=$(NAME=$name MARKER=$marker ENTRIES=$lines awk '
		function entries() { if (!written++) print ENVIRON["ENTRIES"] }
		index($0, ENVIRON["MARKER"]) == 1 { entries(); next }
		{
			sub(/\r$/, "")
			found = 0; names = 0; rest = $1
			for (i = 2; i <= NF && $1 !~ /^#/ && $i !~ /^#/; i++) {
				if (tolower($i) == tolower(ENVIRON["NAME"])) found = 1
				else { rest = rest " " $i; names++ }
			}
			if (!found) print
			else if (names > 0) print rest
			if (found) entries()
		}
		END { entries() }' "$file")
	# The file is written in place, because it is mounted into containers. A resolver may read it at any moment, so it
	# is never empty: blanks cover the rest of the old content until that is cut off.
	size=$(printf '%s\n' "$content" | wc -c)
	excess=$(($(wc -c <"$file") - size))
	printf "%s\\n%$((excess > 0 ? excess : 0))s" "$content" "" 1<>"$file"
	truncate -s "$size" "$file"
done
