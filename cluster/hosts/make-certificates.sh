#!/bin/sh
# Usage: make-certificates.sh FOLDER [DAYS]
# Writes ca.pem, cert.pem and key.pem, which the scheduler, the workers and the driver all use.
# Whoever holds key.pem can run code on the workers.
set -eu
umask 077

folder=${1:?Usage: make-certificates.sh FOLDER [DAYS]}
days=${2:-365}
mkdir -p -- "$folder"
cd -- "$folder"
for file in ca.pem cert.pem key.pem; do
    if [ -e "$file" ]; then
        echo "$folder/$file exists. Choose a new folder." >&2
        exit 2
    fi
done

# The authority's key signs once and is deleted, so nobody can add a member later.
authority=$(mktemp ca-key.XXXXXX)
trap 'rm -f -- "$authority"' EXIT
new_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days "$days" "$@"
}
new_certificate -keyout "$authority" -out ca.pem -subj /CN=emfs-authority \
    -addext keyUsage=critical,keyCertSign
new_certificate -keyout key.pem -out cert.pem -subj /CN=emfs-member -CA ca.pem -CAkey "$authority" \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
