#!/bin/sh
# Installs what cluster/tests needs on Debian or Ubuntu. Run it as root.
set -eu

packages="iproute2 mount openssl munge slurmctld slurmd slurm-client slurmdbd
    mariadb-server-core mariadb-client-core"

missing=""
for package in $packages; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

export DEBIAN_FRONTEND=noninteractive
apt-get -o Acquire::Retries=3 -qq update
# shellcheck disable=SC2086
apt-get -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 -qq install --no-install-recommends $missing
