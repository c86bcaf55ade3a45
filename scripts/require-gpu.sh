#!/usr/bin/env bash
# Usage: require-gpu.sh VRAMP
# Fails unless the command VRAMP can open a GPU: a run of nothing but skips would look like a pass.
set -euo pipefail

if ! reason=$("$1" info --device cuda 2>&1 >/dev/null); then
    echo "There is no usable GPU, so no GPU test was run. \`make test\` runs all the others." >&2
    echo "$reason" >&2
    exit 1
fi
