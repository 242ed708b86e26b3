#!/usr/bin/env bash
# Installs PostgreSQL's server and PgBouncer, unless they are there. Without root, the server is conda-forge's, in $1.
set -euo pipefail

PATH="$PATH:$1/bin:/usr/sbin"
missing=()
command -v initdb >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || missing+=(postgresql)
command -v pgbouncer >/dev/null || missing+=(pgbouncer)

if [ ${#missing[@]} = 0 ]; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
elif [ "${missing[*]}" = postgresql ] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge postgresql
else
    echo "Install ${missing[*]}, so that initdb and pgbouncer are on the PATH, and run this again." >&2
    exit 1
fi
