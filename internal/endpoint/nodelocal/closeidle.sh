#!/bin/sh
# After a reload, nginx cuts its old workers' connections when worker_shutdown_timeout has passed, even in the middle
# of a request. This closes each busy one on the port $1 before that, just after a reply, when its client is least
# likely to be waiting for another. Clients reconnect with no error, and reach the new workers.
case $1 in '' | *[!0-9]*) exit 0 ;; esac

# Short connections end by themselves. One in its TLS handshake would look as if it had just had a reply.
sleep 1
sockets=$(grep -lsa '^nginx: worker process is shutting down' /proc/[0-9]*/cmdline | while read -r file; do
	find "${file%/*}/fd" -lname 'socket:*' -printf '%l ' 2>/dev/null
done)
[ -n "$sockets" ] || exit 0

# shellcheck disable=SC2016 # It is a program for awk.
SOCKETS=$sockets timeout 8 awk -v filter="state established sport = :$1" '
function field(name) {
	return match($0, " " name ":[0-9]+") ? substr($0, RSTART + length(name) + 2, RLENGTH - length(name) - 2) + 0 : 0
}
# judge takes the counters of one connection, and returns whether it is still worth watching.
function judge(id, port,    sent, received, sinceReply, sinceRequest) {
	sent = field("bytes_acked"); received = field("bytes_received")
	sinceReply = field("lastsnd"); sinceRequest = field("lastrcv")
	if (!(id in lastSent)) sentBeforeRequest[id] = sent
	else if (received != lastReceived[id]) sentBeforeRequest[id] = lastSent[id]
	lastSent[id] = sent; lastReceived[id] = received
	if (sinceRequest < sinceReply) return 1
	if (sinceReply > 2000) return 0
	# A frame of HTTP/2 flow control is shorter than this, and is not a reply.
	if (sent - sentBeforeRequest[id] < 100 || sinceReply < 20 || sinceReply > 120) return 1
	system("ss -HKtn " filter " dport = :" port " >/dev/null 2>&1")
	closed[id] = 1
	return 0
}
BEGIN {
	list = "ss -Htine " filter
	do {
		watching = 0
		while ((list | getline) > 0) {
			if (/ ino:/) {
				id = field("ino"); port = $4; sub(/.*:/, "", port)
			} else if (index(ENVIRON["SOCKETS"], "[" id "]") && !(id in closed)) {
				watching += judge(id, port)
			}
		}
		close(list)
	} while (watching && system("sleep 0.02") == 0)
}'
