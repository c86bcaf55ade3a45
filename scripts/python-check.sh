#!/usr/bin/env bash
# Usage: python-check.sh BUILD pytest|ruff|mypy [PYTEST_ARGUMENT...]
# Runs python3's own copy of the tool, or else one in BUILD/venv. Exits with 77, and says why, if
# it checked nothing. $VRAMP_TEST_MODULES are installed there too, if pip can get them.
set -euo pipefail

build=$(realpath "$1") tool=$2
shift 2
cd "$(dirname "$0")/.."

skip() {
    echo "skipped: $1"
    exit 77
}

run_pytest() {
    local status=0
    report=$(mktemp)
    trap 'rm -f "$report"' EXIT
    PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} \
        "$python" -m pytest -p no:cacheprovider --junit-xml="$report" "$@" || status=$?
    # pytest calls a run of nothing but skips a success, and one with no tests status 5.
    if ((status == 0 || status == 5)) && grep -qE ' skipped="([0-9]+)" tests="\1"' "$report"; then
        skip "no test could run"
    fi
    return $status
}

run_ruff() {
    local status=0
    scripts/sources.sh py pyi | xargs -d '\n' "$python" -m ruff check --no-cache || status=1
    scripts/sources.sh py pyi | xargs -d '\n' "$python" -m ruff format --no-cache --check || status=1
    return $status
}

run_mypy() {
    scripts/sources.sh py | sed -E '/(^|\/)(tests\/|test_[^\/]*$|conftest\.py$)/d' |
        xargs -d '\n' "$python" -m mypy --cache-dir "$build/mypy-cache"
}

if [[ ! $tool =~ ^(pytest|ruff|mypy)$ ]]; then
    echo "python-check.sh: there is no tool \"$tool\"" >&2
    exit 2
fi
python=python3
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || skip "no python3 of 3.10 or later"
if ! python3 -c "import $tool" 2>/dev/null; then
    scripts/python-venv.sh "$build/venv" "$tool" || skip "python3 lacks $tool, and pip cannot get it"
    python=$build/venv/bin/python3
fi
read -ra modules <<<"${VRAMP_TEST_MODULES:-}"
if ((${#modules[@]})) && ! "$python" -c "import $(IFS=,; echo "${modules[*]}")" 2>/dev/null &&
    scripts/python-venv.sh "$build/venv" "$tool" "${modules[@]}"; then
    python=$build/venv/bin/python3
fi
"run_$tool" "$@"
