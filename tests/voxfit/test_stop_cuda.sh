#!/usr/bin/env bash
# Usage: test_stop_cuda.sh VOXFIT
# A signal ends a fit while its kernels run. The other tests of the command hide the GPU.
set -euo pipefail

voxfit=$1
export VRAMP_DEVICE=cuda
"$(dirname "$voxfit")/vramp" info >/dev/null || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$voxfit" phantom mwi --out p
for options in "--solver mcmc" "--tolerance 0" "--tolerance 0 --tv 1e-6"; do
    read -ra options <<<"$options --iterations 10000000"
    : >message
    "$voxfit" mwi p/signal_*.gz "${options[@]}" --out maps 2>message &
    fit=$!
    while ! grep -q predicted message; do
        kill -0 $fit
        sleep 0.05
    done
    sleep 0.5
    kill -TERM $fit
    timeout 5 tail --pid=$fit -s 0.05 -f /dev/null || kill -KILL $fit
    status=0
    wait $fit || status=$?
    if [[ $status != 143 ]] || ! grep -q interrupted message || compgen -G 'maps/*'; then
        echo "FAILED: ${options[*]}: exit status $status, $(<message)" >&2
        exit 1
    fi
done
