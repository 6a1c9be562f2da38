#!/bin/sh
# This asks through the local HAProxy, so it passes while any apiserver is up.
exec curl -sfk --max-time 2 -o /dev/null https://localhost:8443/healthz
