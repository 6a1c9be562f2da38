#!/bin/sh
# Takes some addresses out of the entries for the name $2 in /etc/hosts, and in the pods' copies of that file, so that
# they can be put back exactly. $1 is put before each path, and is empty except in tests. $3 lists the addresses, and
# $4 those that take their place. With neither, the entries are put back. It prints the files that it has changed.
root=$1 name=$2 addresses=$3 others=$4
for file in "$root/etc/hosts" "$root"/var/lib/kubelet/pods/*/etc-hosts; do
	grep -qsiF -e "$name" "$file" || continue
	content=$(NAME=$name ADDRESSES=$addresses OTHERS=$others awk '
		BEGIN { hidden = "#kubectl-cp:diverted "; added = " #kubectl-cp:temporary" }
		ENVIRON["ADDRESSES"] == "" {
			if (index($0, hidden) == 1) print substr($0, length(hidden) + 1)
			else if (!index($0, added)) print
			next
		}
		{
			line = $0; found = 0; rest = ""
			sub(/\r$/, ""); sub(/#.*/, "")
			for (i = 2; i <= NF; i++) {
				if (tolower($i) == tolower(ENVIRON["NAME"])) found = 1
				else rest = rest " " $i
			}
			if (!found || !index(" " ENVIRON["ADDRESSES"] " ", " " $1 " ")) { print line; next }
			if (!index(line, added)) print hidden line
			if (rest != "") print $1 rest added
			count = split(ENVIRON["OTHERS"], other, " ")
			for (i = 1; i <= count; i++) print other[i] " " ENVIRON["NAME"] added
		}' "$file")
	[ "$content" != "$(cat "$file")" ] || continue
	# The file is written in place, because it is mounted into containers. A resolver may read it at any moment, so it
	# is never empty: blanks cover the rest of the old content until that is cut off.
	size=$(printf '%s\n' "$content" | wc -c)
	excess=$(($(wc -c <"$file") - size))
	printf "%s\\n%$((excess > 0 ? excess : 0))s" "$content" "" 1<>"$file"
	truncate -s "$size" "$file"
	echo "$file"
done
