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

# The authority's key signs once and is deleted, so nobody can add a member later. The three
# files appear only when all are made, so a failed attempt does not block the next.
work=$(mktemp -d "$PWD/.new.XXXXXX")
trap 'rm -rf -- "$work"' EXIT
trap 'exit 1' HUP INT TERM
cd -- "$work"
cat >openssl.cnf <<END
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[member]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
END
new_key() {
    openssl req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes "$@"
}
new_key -keyout ca-key.pem -subj /CN=emfs-authority -x509 -extensions authority -days "$days" \
    -out ca.pem
new_key -keyout key.pem -subj /CN=emfs-member -out request.pem
openssl x509 -req -in request.pem -CA ca.pem -CAkey ca-key.pem -CAcreateserial \
    -extfile openssl.cnf -extensions member -days "$days" -out cert.pem
mv ca.pem cert.pem key.pem ..
