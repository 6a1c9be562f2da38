#!/bin/bash
# Start Debian 12's Keystone and Octavia on 127.0.0.1 for tests.
#
#   make setup                       # installs them
#   start.sh NEW_DIR                 # prints "ready"; credentials in NEW_DIR/clouds.yaml
#   kill $(cat NEW_DIR/*.pid)        # stop
#
# AUTH=noauth leaves Keystone out. OCTAVIA_PORT and KEYSTONE_PORT move the ports.
# CATALOG_URL is where clients are told to find Octavia, for a proxy in front of it.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir "${1:?usage: start.sh NEW_DIR}"
dir=$(cd "$1" && pwd)
: "${AUTH:=keystone}" "${OCTAVIA_PORT:=9876}" "${KEYSTONE_PORT:=5000}"
keystone=http://127.0.0.1:$KEYSTONE_PORT/v3
octavia=http://127.0.0.1:$OCTAVIA_PORT
py=/usr/bin/python3 # Debian's modules are invisible to any other python3 on PATH
export NO_PROXY=127.0.0.1 no_proxy=127.0.0.1

pids=()
trap '[ $? = 0 ] || { kill "${pids[@]}" 2>/dev/null; tail -n 20 "$dir"/*.log >&2; }' EXIT

spawn() { # NAME COMMAND...
	"${@:2}" >>"$dir/$1.log" 2>&1 </dev/null &
	pids+=($!)
	echo $! >"$dir/$1.pid"
}

await() { # NAME URL
	for _ in $(seq 240); do
		kill -0 "$(cat "$dir/$1.pid")" 2>/dev/null || break
		curl -fs -m 10 -o /dev/null "$2" && return
		sleep 0.5
	done
	echo "$1 did not start" >&2
	return 1
}

for f in octavia.conf keystone.conf clouds.yaml; do
	sed -e "s|@DIR@|$dir|g; s|@AUTH@|$AUTH|g" \
		-e "s|@OCTAVIA_PORT@|$OCTAVIA_PORT|g; s|@KEYSTONE_PORT@|$KEYSTONE_PORT|g" \
		"$here/$f" >"$dir/$f"
done

# The worker signs a certificate for every amphora, even a no-op one.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=octavia-test \
	-keyout "$dir/ca.key" -out "$dir/ca.pem" 2>"$dir/openssl.log"
spawn octavia $py "$here/serve_octavia.py" "$dir"

if [ "$AUTH" = keystone ]; then
	manage() { keystone-manage --config-file "$dir/keystone.conf" "$@" >>"$dir/keystone.log" 2>&1; }
	mkdir -m 700 "$dir/fernet"
	(umask 077 && openssl rand -base64 32 | tr '+/' '-_' | tr -d '\n' >"$dir/fernet/0")
	manage db_sync
	manage bootstrap --bootstrap-password test-only --bootstrap-region-id RegionOne \
		--bootstrap-public-url "$keystone"
	spawn keystone $py /usr/bin/keystone-wsgi-public --host 127.0.0.1 --port "$KEYSTONE_PORT" \
		-- --config-file "$dir/keystone.conf"
	await keystone "$keystone"
	$py "$here/seed_keystone.py" "$keystone" "${CATALOG_URL:-$octavia}"
fi
await octavia "$octavia/"
echo ready
