"""Compares vramp with PyTorch's three allocators on real models, each in its own process.

Needs a GPU with 60 GiB free, torch, torchvision, transformers and the vramp package.
Exits with 0 if every target is met, 1 if one is not or a worker fails, and 2 if it cannot run.
"""

import argparse
import contextlib
import importlib.util
import json
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import cases
import report
from crew import Crew, Failure
from messages import MODELS, PEERS, VRAMP, Allocator, Install

CASES = ("models", "calls", "spill")
EXAMPLE = """example:
  python bench/frameworks/run.py --cases models --models gpt2 bert --rounds 16 --also overlap=0
"""


class CannotRun(Exception):
    pass


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def tuned(text: str) -> Allocator:
    install: Install = {}
    for setting in filter(None, text.split(",")):
        key, _, value = setting.partition("=")
        if not key.isidentifier() or not value:
            raise argparse.ArgumentTypeError(f"'{setting}' is not KEY=VALUE")
        install[key] = int(value) if value.isdecimal() else value
    return Allocator(f"vramp {text or 'again'}", install=install)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=EXAMPLE, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="default: all")
    add("--rounds", type=positive, default=8, help="timed warm passes of each model (default: 8)")
    add(
        "--also",
        type=tuned,
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="add a vramp with these arguments to configure(); '' adds a twin, to show the noise",
    )
    add(
        "--timeout",
        type=positive,
        default=60,
        metavar="SECONDS",
        help="give up on a worker whose request takes longer (default: 60)",
    )
    add(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write every figure to FILE, or with no FILE print that in place of the tables",
    )
    return parser.parse_args()


def describe_machine() -> str:
    try:
        import torch
    except ImportError as error:
        raise CannotRun(f"this benchmark needs PyTorch: {error}") from None
    if not torch.cuda.is_available():
        raise CannotRun("this benchmark needs a GPU, and PyTorch finds none")
    for package in ("torchvision", "transformers", "vramp"):
        if importlib.util.find_spec(package) is None:
            raise CannotRun(f"this benchmark needs the package {package}")
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def build_calls(failures: list[Failure]) -> str | None:
    try:
        from vramp.torch import toolchain

        return str(toolchain.build(Path(__file__).resolve().with_name("calls.cpp")))
    except Exception:
        failures.append(Failure("calls", "compiling", traceback.format_exc()))
        return None


@contextlib.contextmanager
def task(crew: Crew, name: str) -> Iterator[None]:
    crew.task = name
    start = time.monotonic()
    yield
    print(f"{name}: {time.monotonic() - start:.1f} s", file=sys.stderr, flush=True)


def measure(
    crew: Crew, allocators: list[Allocator], options: argparse.Namespace, results: cases.Results
) -> None:
    with task(crew, "start"):
        compared = allocators if {"models", "calls"} & set(options.cases) else [VRAMP]
        crew.spawn(compared)
        if "spill" in options.cases:
            crew.spawn([cases.SPILLING, cases.LIMITED])
        library = build_calls(results.failures) if "calls" in options.cases else None
        crew.muster(compared)
    if "models" in options.cases:
        for model in options.models:
            with task(crew, model):
                results.models[model] = cases.measure_model(crew, compared, model, options.rounds)
    if library is not None:
        for case in cases.CALLS:
            with task(crew, case):
                results.calls[case] = cases.measure_calls(crew, compared, library, case)
    if "spill" in options.cases:
        with task(crew, "spill"):
            results.spill = cases.measure_spill(crew)
    crew.dismiss()


def main() -> int:
    options = parse_options()
    allocators = list({each.name: each for each in (*PEERS, VRAMP, *options.also)}.values())
    try:
        results = cases.Results(describe_machine(), [each.name for each in allocators])
    except CannotRun as error:
        print(error, file=sys.stderr)
        return 2

    crew = Crew(options.timeout, results.failures)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        measure(crew, allocators, options, results)
    except (Exception, KeyboardInterrupt):  # What has been measured is still worth printing.
        results.failures.append(Failure(crew.task, "the parent", traceback.format_exc()))
    finally:
        crew.kill()

    targets = list(report.targets(results))
    record = json.dumps(asdict(results) | {"targets": [asdict(each) for each in targets]})
    print(record if options.json == "-" else report.text(results), flush=True)
    if options.json not in (None, "-"):
        Path(options.json).write_text(record + "\n")
    return 0 if all(each.met for each in targets) and not results.failures else 1


if __name__ == "__main__":
    sys.exit(main())
