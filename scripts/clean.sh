#!/usr/bin/env bash
# Usage: clean.sh BUILD
# Removes a build folder, and nothing else that a mistyped BUILD may name.
set -euo pipefail

build=$1
[[ -e $build ]] || exit 0
if [[ -e $build/CMakeLists.txt || ! -d $build/CMakeFiles ]]; then
    rmdir -- "$build" 2>/dev/null && exit 0
    echo "$build is not a build folder, so it stays" >&2
    exit 1
fi
rm -rf -- "$build"
