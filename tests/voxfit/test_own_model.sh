#!/usr/bin/env bash
# Usage: test_own_model.sh VOXFIT INCLUDE host|cuda COMPILER
# Builds a model as docs/voxfit-models.md does, and fits with it.
set -euo pipefail

voxfit=$1 include=$2 compiler=$4
source=$(realpath "$(dirname "$0")/scratch_model.c")
export VRAMP_DEVICE=$3
flags=(-fPIC)
if [[ $3 == cuda ]]; then
    "$(dirname "$voxfit")/vramp" info >/dev/null || exit 77
    flags=(-O3 -arch=native -x cu -Xcompiler -fPIC)
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# refused WORDS MODEL
refused() {
    local status=0
    "$voxfit" "$2" p/signal_*.gz --out refused 2>message || status=$?
    if [[ $status != 2 ]] || ! grep -qF "$1" message; then
        fail "$2: exit status $status, $(<message)"
    fi
}

"$compiler" "${flags[@]}" -shared -I"$include" "$source" -o own.so
"$voxfit" phantom --shape 6,7,6 --snr inf --out p
"$voxfit" own.so p/signal_*.gz --out exact
grep -qE '"loss": ([0-9.]+e-(09|9|[1-9][0-9])|0\.0),' exact/voxfit.json || fail "the fit is not exact"
for options in "--tv 0.01" "--solver mcmc"; do
    read -ra options <<<"$options --iterations 30"
    "$voxfit" own.so p/signal_*.gz "${options[@]}" --out whole
    "$voxfit" own.so p/signal_*.gz "${options[@]}" --out split --max-voxels 30
    cmp whole/R2starmap.nii.gz split/R2starmap.nii.gz
done

"$compiler" "${flags[@]}" -shared -I"$include" -DNARROW "$source" -o narrow.so
for bounds in 31.5:40 61.2:61.25 31.5 61.25; do
    "$voxfit" narrow.so p/signal_*.gz --bounds R2star=$bounds --iterations 30 --out narrow
    grep -q '"failed_voxels": 0,' narrow/voxfit.json || fail "forward was called outside $bounds"
done

if [[ $3 == cuda ]]; then
    cc -fPIC -shared -I"$include" "$source" -o plain.so
    refused "built without nvcc" plain.so
    VRAMP_DEVICE='' "$voxfit" plain.so p/signal_*.gz --out plain 2>message
    grep -q "has a GPU, but roundabout was built without nvcc" message || fail "$(<message)"
    exit
fi
"$compiler" -fPIC -shared -I"$include" -DSECOND_NAME='"../M0"' "$source" -o path.so
refused "parameter 2: its name" path.so
echo 'int voxfit_own_model[64] = {-1};' | "$compiler" -fPIC -shared -x c - -o old.so
refused "compile it again" old.so
echo 'int other;' | "$compiler" -fPIC -shared -x c - -o other.so
refused "is no voxfit model" other.so
refused "missing.so" missing.so
