#!/bin/bash
# Checks the shell and Python files. As root on Debian it installs the checkers; elsewhere a
# missing one is skipped loudly, which under CI=true is a failure.
set -euo pipefail
cd "$(dirname "$0")/../.."

have() {
	command -v "$1" >/dev/null && return
	if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
		apt-get update -qq
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null && return
	fi
	echo "*** SKIPPED: $1 is not installed ***" >&2
	[ "${CI:-}" != true ] || exit 1
	return 1
}

if have shellcheck; then
	git grep -lzIE '^#!(/bin/|/usr/bin/env )(ba)?sh' -- ':!*.go' ':!*.md' ':!*.txtar' | xargs -0 shellcheck
fi
if have mypy; then
	git ls-files -z '*.py' | xargs -0r mypy --ignore-missing-imports --disallow-untyped-defs --cache-dir /dev/null
fi
