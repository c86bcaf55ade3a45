#!/usr/bin/env bash
# Usage: python-venv.sh FOLDER MODULE...
# Makes FOLDER a virtual environment that has those modules, and behind its own packages all of
# python3's, so that tests run on the user's PyTorch, CuPy and Numba.
set -euo pipefail

venv=$(realpath -ms "$1")
shift
mkdir -p "$venv"
exec 9<"$venv"
flock 9 # tests run side by side

# --system-site-packages would not do: python3 may itself be in a virtual environment.
outer=$(python3 -c '
import site, sys
print("#", sys.executable, sys.version_info[:3])
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
for folder in user + site.getsitepackages():
    print(f"import site; site.addsitedir({folder!a})")')

if [[ $(python3 -c 'import sys; print(sys.prefix)') -ef $venv ]]; then
    : # it is active, and would be cleared from under itself
elif [[ $(cat "$venv"/lib/*/site-packages/outer.pth 2>/dev/null) != "$outer" ]]; then
    if [[ ! -e $venv/pyvenv.cfg && -n $(ls -A "$venv") ]]; then
        echo "$venv is not a virtual environment, so it stays" >&2
        exit 1
    fi
    python3 -m venv --clear --without-pip "$venv"
    packages=("$venv"/lib/*/site-packages)
    echo "$outer" >"${packages[0]}/outer.pth"
fi

has() {
    "$venv/bin/python3" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$1"
}

missing=()
for module in "$@"; do
    has "$module" || missing+=("$module")
done
((${#missing[@]})) || exit 0

if ! has pip; then
    "$(dirname "$0")/packages.sh" python
    "$venv/bin/python3" -m ensurepip >/dev/null
fi
"$venv/bin/python3" -m pip install --quiet --no-compile "${missing[@]}"
