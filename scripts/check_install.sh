#!/usr/bin/env bash
# Run the demo outside the checkout: from a wheel, and from a git URL of the last commit, each in a read-only folder.
# The one argument is a Python that has the dependencies and `build`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --quiet --outdir dist "$root"
for source in dist/*.whl "git+file://$root"; do
    site=$(mktemp -d "$scratch/site.XXXXXX")
    "$python" -m pip install --quiet --no-deps --no-compile --target "$site" "$source"
    # Root ignores permissions, but nobody can make a folder where a file is.
    find "$site/hedgecast" -type d -exec sh -c 'touch "$1/__pycache__"' - {} \;
    chmod -R a-w "$site"
    run=(env PYTHONPATH="$site" HOME=/dev/null XDG_CACHE_HOME=/dev/null "$python")
    "${run[@]}" -c 'import hedgecast; print(hedgecast.__file__)' | grep -F "$site" >/dev/null
    "${run[@]}" "$site/bin/hedgecast" demo --html demo.html >/dev/null
    grep -o "Brier score from [0-9.]* to [0-9.]*" demo.html
    rm demo.html
done
