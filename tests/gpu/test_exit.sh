#!/usr/bin/env bash
# Usage: test_exit.sh LATE_FREES
# Runs that program $VRAMP_TEST_EXIT_RUNS times (P11). Each run starts CUDA, which takes a second.
set -uo pipefail

runs=${VRAMP_TEST_EXIT_RUNS:-4}
if [[ ! $runs =~ ^[1-9][0-9]*$ ]]; then
    echo "VRAMP_TEST_EXIT_RUNS is \"$runs\", not a positive number" >&2
    exit 2
fi
modes=(keep destroy)
expected=$'freed in an exit handler\nfreed in a static destructor'

for ((run = 0; run < runs; run++)); do
    mode=${modes[run % 2]}
    output=$(timeout 60 "$1" "$mode")
    status=$?
    if ((status == 77)); then
        echo "$output"
        exit 77
    fi
    if ((status != 0)) || [[ $output != "$expected" ]]; then
        echo "run $run ($mode) ended with status $status, having printed: $output" >&2
        exit 1
    fi
done
echo "$runs clean exits"
