#!/bin/bash
# Fails if pkg/ would break a program that was written against an earlier commit. $1 is apidiff.
set -euo pipefail
cd "$(dirname "$0")/../.."
apidiff=$1 module=$(go list -m) scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

describe() { # NAME, with a tar file on standard input
	mkdir "$scratch/$1"
	tar -x -C "$scratch/$1"
	(cd "$scratch/$1" && "$apidiff" -m -w "../$1.api" "$module")
}

tar -c go.mod go.sum pkg | describe now
# All that is on main is released. To check every commit would be slow, so these stand for them:
# the first that had this check, the newest tag, and the last two that changed pkg/.
first=$(git log --diff-filter=A --format=%H -- tools/lint/api.sh | tail -n 1)
for base in $({ echo "$first"; git describe --tags --abbrev=0 2>/dev/null || true; git log -2 --format=%H "${first:-HEAD}.." -- pkg; } | sort -u); do
	git archive "$base" go.mod go.sum pkg | describe "$base"
	broken=$("$apidiff" -m -incompatible "$scratch/$base.api" "$scratch/now.api")
	if [ -n "$broken" ]; then
		printf 'pkg/ breaks programs written against %s:\n%s\n' "$base" "$broken" >&2
		exit 1
	fi
done
