#!/bin/sh
# Prints the files that the patterns of hostfiles.Source match, as KIND, PATH and VALUE with a NUL after each,
# and then the word "end". It changes nothing.
max_file=$1 max_count=$2 max_size=$3 max_depth=$4
shift 4

# shellcheck disable=SC2016 # Another shell runs this.
show='max=$1; shift
for file; do
	facts=$(stat -L -c "%a %u %g %s" "$file") || continue
	if [ "${facts##* }" -gt "$max" ]; then printf "oversized\0%s\0\0" "$file"; continue; fi
	# A file that has just been renamed away, as the temporary one of an editor is, must not fail the rest.
	content=$(base64 "$file") || { [ -e "$file" ] || continue; content="!"; }
	printf "file\0%s\0%s\n%s\0" "$file" "$facts" "$content"
done'

each_file() {
	dir=$1 depth=$2
	shift 2
	find -L "$dir" -maxdepth "$depth" -type f ! -name '*.log' -exec "$@" {} + 2>/dev/null
}

show_dir() {
	[ -d "$1" ] || return 0
	if each_file "$1" "$2" stat -L -c %s | awk -v file="$max_file" -v count="$max_count" -v size="$max_size" \
		'$1 <= file { sum += $1 } END { exit NR > count || sum > size }'; then
		each_file "$1" "$2" sh -c "$show" sh "$max_file"
	else
		printf 'oversized\0%s\0\0' "$1"
	fi
}

for pattern; do
	case $pattern in
	*/\*)
		show_dir "${pattern%/*}" 1
		for link in "${pattern%/*}"/*; do
			if [ -L "$link" ] && [ -d "$link" ]; then printf 'link\0%s\0%s\0' "$link" "$(readlink -f "$link")"; fi
		done
		;;
	*/) show_dir "${pattern%/}" "$max_depth" ;;
	*) if [ -f "$pattern" ]; then sh -c "$show" sh "$max_file" "$pattern"; fi ;;
	esac
done
printf end
