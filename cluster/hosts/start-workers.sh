#!/bin/sh
# Usage: start-workers.sh CERTIFICATES SCHEDULER_HOST [options of `dask worker`]
# Starts workers of one thread each, such as with --nworkers 16 --memory-limit 4GB.
set -eu

usage="Usage: start-workers.sh CERTIFICATES SCHEDULER_HOST [OPTIONS]"
certificates=${1:?$usage}
scheduler=${2:?$usage}
shift 2

# Keep freed tiles in the process: Dask's default hands each back to the kernel.
export MALLOC_ARENA_MAX=1 MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=268435456

exec dask worker "tls://$scheduler:8786" --nthreads 1 \
    --no-dashboard --dashboard-address 127.0.0.1:0 \
    --tls-ca-file "$certificates/ca.pem" \
    --tls-cert "$certificates/cert.pem" \
    --tls-key "$certificates/key.pem" "$@"
