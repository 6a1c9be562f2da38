#!/bin/bash
# Runs each fuzz test for the given time, since go test takes only one of them at once.
set -euo pipefail
cd "$(dirname "$0")/.."

duration=${1:?usage: fuzz.sh DURATION}
git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ name; do
	# By default go test may spend a minute on shrinking each new input, and tries no other meanwhile.
	go test "./${file%/*}" -run '^$' -fuzz "^$name\$" -fuzztime "$duration" -fuzzminimizetime 100x </dev/null
done
