#!/usr/bin/env bash
# Usage: sources.sh EXTENSION...
# Lists the project's files with those extensions, committed or not, from the root of the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

names=(-false)
for extension in "$@"; do
    names+=(-o -name "*.$extension")
done
# Not git ls-files, so that an unpacked archive works too. A build folder is known by its cache,
# and a virtual environment by its settings.
find . -mindepth 1 -type d \( -name '.*' -o -path './build' -o -path './build-*' \
    -o -exec test -e '{}/CMakeCache.txt' -o -e '{}/pyvenv.cfg' \; \) -prune \
    -o -type f \( "${names[@]}" \) -printf '%P\n' | sort
