#!/bin/sh
# Fills containerd's store from /images. Runs once, chrooted into the hosts' file system.
set -e
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >/images/config.toml
containerd --config /images/config.toml --log-level error &
daemon=$!
until [ -S /run/containerd/containerd.sock ]; do
	kill -0 "$daemon"
	sleep 0.1
done
for image in /images/*.tar; do
	ctr --namespace k8s.io images import "$image"
done
kill "$daemon"
wait "$daemon"
