"""Times vramp.map beside a loop written by hand and a volume that fits, and checks its peaks.

Needs a GPU, CuPy, PyTorch, nibabel and the vramp package, and RAM of 32 times the limit. Each case
runs in a process of its own, with the framework's allocator and then with vramp's.
Exits with 0 if every target is met, 1 if one is not or a case fails, and 2 if it cannot run.
"""

import argparse
import importlib.util
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

from map_cases import CASES, Row

import vramp


def measure(case: str, replaced: bool, limit: int, repeats: int) -> list[Row]:
    if replaced:
        (vramp.cupy if case == "stencil" else vramp.torch).install()
    return CASES[case](limit, repeats)


def obstacle() -> str | None:
    missing = [name for name in ("cupy", "torch", "nibabel") if not importlib.util.find_spec(name)]
    if missing:
        return f"this benchmark needs {' and '.join(missing)}"
    return "this benchmark needs a GPU" if vramp.stats().device == "host" else None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="example: python bench/map/map_bench.py --cases stencil --limit-mib 256",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    parser.add_argument("--limit-mib", type=int, default=512, help="default: 512")
    parser.add_argument("--repeats", type=int, default=3, help="for medians (default: 3)")
    parser.add_argument("--json", action="store_true", help="print one object, and no table")
    options = parser.parse_args()
    if options.limit_mib < 64 or options.repeats < 1:
        parser.error("the least limit is 64 MiB, and there has to be a repeat")
    if reason := obstacle():
        print(reason, file=sys.stderr)
        return 2
    found: dict[str, list[Row]] = {}
    for case in options.cases:
        for replaced in (False, True):
            name = f"{case}, with {'vramp' if replaced else 'the framework'}'s allocator"
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                arguments = (case, replaced, options.limit_mib << 20, options.repeats)
                found[name] = process.submit(measure, *arguments).result()
            print(name, file=sys.stderr if options.json else sys.stdout, flush=True)
            for row in () if options.json else found[name]:
                verdict = row.target and f"  target {row.target}: {'met' if row.met else 'MISSED'}"
                print(f"  {row.what:<66} {row.figure:10.4g}{verdict}", flush=True)
    if options.json:
        print(json.dumps({name: [asdict(row) for row in rows] for name, rows in found.items()}))
    return 0 if all(row.met for rows in found.values() for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
