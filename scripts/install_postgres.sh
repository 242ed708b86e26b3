#!/usr/bin/env bash
# Installs a PostgreSQL server's programs, unless there are some: Debian's, or else conda-forge's in the folder $1.
set -euo pipefail

if command -v initdb >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || [ -x "$1/bin/initdb" ]; then
    exit 0
fi
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql >/dev/null
elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge postgresql
else
    echo "Install PostgreSQL, so that initdb is on the PATH, and run this again." >&2
    exit 1
fi
