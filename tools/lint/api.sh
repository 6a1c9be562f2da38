#!/bin/bash
# Fails if pkg/ would break a program that was written against an earlier commit. $1 is apidiff.
set -euo pipefail
cd "$(dirname "$0")/../.."
apidiff=$1 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# All that is on main is released. To check every commit would be slow, so these stand for them:
# the first that had this check, the newest tag, and the last two that changed pkg/.
first=$(git log --diff-filter=A --format=%H -- tools/lint/api.sh | tail -n 1)
for base in $({ echo "$first"; git describe --tags --abbrev=0 2>/dev/null || true; git log -2 --format=%H "${first:-HEAD}.." -- pkg; } | sort -u); do
	old=$(mktemp -d -p "$scratch")
	git archive "$base" go.mod go.sum pkg | tar -x -C "$old"
	packages=$(go -C "$old" list ./pkg/...)
	for package in $packages; do
		if git diff --quiet "$base" -- "pkg/${package##*/pkg/}"; then continue; fi
		(cd "$old" && "$apidiff" -w api "$package")
		broken=$("$apidiff" -incompatible "$old/api" "$package")
		if [ -n "$broken" ]; then
			printf '%s breaks programs written against %s:\n%s\n' "$package" "$base" "$broken" >&2
			exit 1
		fi
	done
done
