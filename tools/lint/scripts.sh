#!/bin/bash
# Checks the shell and Python files. A missing checker is skipped loudly, which under CI=true is a failure.
set -euo pipefail
cd "$(dirname "$0")/../.."

have() {
	command -v "$1" >/dev/null && return
	echo "*** SKIPPED: $1 is not installed: run make setup ***" >&2
	[ "${CI:-}" != true ] || exit 1
	return 1
}

if have shellcheck; then
	git grep -lzIE '^#!(/bin/|/usr/bin/env )(ba)?sh' -- ':!*.go' ':!*.md' ':!*.txtar' | xargs -0 shellcheck
fi
if have mypy; then
	git ls-files -z '*.py' | xargs -0r mypy --ignore-missing-imports --disallow-untyped-defs --cache-dir /dev/null
fi
