#!/bin/bash
# Runs each fuzz test for the given time, since go test takes only one of them at once.
set -euo pipefail
cd "$(dirname "$0")/.."

duration=${1:?usage: fuzz.sh DURATION}
git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ name; do
	go test "./${file%/*}" -run '^$' -fuzz "^$name\$" -fuzztime "$duration" </dev/null
done
