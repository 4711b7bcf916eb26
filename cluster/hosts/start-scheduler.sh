#!/bin/sh
# Usage: start-scheduler.sh CERTIFICATES HOST [options of `dask scheduler`]
# Listens on tls://HOST:8786. HOST is this machine's address on the workers' network.
set -eu

usage="Usage: start-scheduler.sh CERTIFICATES HOST [OPTIONS]"
certificates=${1:?$usage}
host=${2:?$usage}
shift 2

exec dask scheduler --protocol tls --host "$host" --port 8786 \
    --no-dashboard --dashboard-address 127.0.0.1:0 \
    --tls-ca-file "$certificates/ca.pem" \
    --tls-cert "$certificates/cert.pem" \
    --tls-key "$certificates/key.pem" "$@"
