#!/usr/bin/env bash
# Usage: demo-voxfit.sh VOXFIT FOLDER
# Fits a phantom whole, and again in a sixth of the memory, and compares the maps.
set -euo pipefail

voxfit=$1 folder=$2

# fit NAME OPTIONS...
fit() {
    "$voxfit" r2star "$folder"/phantom/signal_*.nii.gz --mask "$folder/phantom/mask.nii.gz" \
        --tv 0.0005 --device host --out "$folder/$1" "${@:2}"
}

printf '\n== A made-up brain scan of 8 echoes\n'
"$voxfit" phantom --resolution 2.5 --out "$folder/phantom"
printf '\n== R2* with 3D total variation, with no limit\n'
fit whole
printf '\n== The same at a limit of 1 MiB\n'
fit split --limit 1MiB
for map in R2starmap M0map; do
    cmp "$folder/whole/$map.nii.gz" "$folder/split/$map.nii.gz"
done
printf '\nThe split fit has the same maps, bit for bit. See %s\n' "$folder/split/R2starmap.png"
