"""Compiling C++ against the installed PyTorch, once, into a cache.

PyTorch's allocator interface is a C++ class that changes between versions, so no one binary could
serve them all. `python -m vramp.torch.toolchain` prints the compiler's flags.
"""

import errno
import fcntl
import hashlib
import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vramp import _library
from vramp._errors import InstallError

ADAPTER = _library.PACKAGE / "torch" / "adapter" / "adapter.cpp"
OLDEST = (2, 8)
NEWEST_TRIED = (2, 16)


@dataclass(frozen=True)
class PyTorch:
    folder: Path
    name: str  # such as 2.11.0+cu130
    version: tuple[int, int]
    cuda: int  # the major version


def find() -> PyTorch:
    """The one that `import torch` would give, without importing it."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InstallError("PyTorch is not installed")
    folder = Path(spec.origin).resolve().parent
    facts = runpy.run_path(str(folder / "version.py"))
    name = facts["__version__"]
    major, minor = map(int, re.findall(r"\d+", name)[:2])
    if not facts.get("cuda"):
        raise InstallError(f"PyTorch {name} was built without CUDA, and vramp serves NVIDIA GPUs")
    if (major, minor) < OLDEST:
        raise InstallError(f"vramp needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later; this is {name}")
    return PyTorch(folder, name, (major, minor), int(facts["cuda"].split(".")[0]))


def _cuda_folders(torch: PyTorch) -> Iterator[Path]:
    """The runtime that pip installs with PyTorch comes first: few users have a toolkit."""
    for packages in (torch.folder.parent, *map(Path, sys.path)):
        yield packages / "nvidia" / f"cu{torch.cuda}"
        yield packages / "nvidia" / "cuda_runtime"
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from Path(sys.prefix).glob("targets/*")  # conda
    yield from map(Path, (sys.prefix, f"/usr/local/cuda-{torch.cuda}", "/usr/local/cuda", "/usr"))


def _cuda_headers(torch: PyTorch) -> Path:
    for folder in _cuda_folders(torch):
        try:
            text = (folder / "include" / "cuda_runtime_api.h").read_text(errors="replace")
        except OSError:
            continue
        version = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", text)
        if version and int(version[1]) // 1000 == torch.cuda:
            return (folder / "include").resolve()
    package = "nvidia-cuda-runtime-cu12" if torch.cuda == 12 else "nvidia-cuda-runtime"
    raise InstallError(
        f"the PyTorch adapter needs the headers of CUDA {torch.cuda}: "
        f"run `pip install '{package}=={torch.cuda}.*'`, or set CUDA_HOME to a toolkit"
    )


def flags(torch: PyTorch) -> list[str]:
    """For compiling a file that includes c10's headers and vramp's."""
    cuda = _cuda_headers(torch)
    return [
        "-std=c++20" if torch.version >= (2, 12) else "-std=c++17",
        f"-DVRAMP_TORCH_VERSION={torch.version[0] * 100 + torch.version[1]}",
        f"-I{_library.PACKAGE / 'include'}",
        f"-isystem{torch.folder / 'include'}",
        # Naming the compiler's own folder again would break the order of its search.
        *([] if cuda == Path("/usr/include") else [f"-isystem{cuda}"]),
        f"-idirafter{ADAPTER.parent / 'fallback'}",
    ]


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    if chosen and not shutil.which(chosen[0]):
        raise InstallError(f"CXX names {chosen[0]}, which is no program")
    for command in (chosen, ["c++"], ["g++"], ["clang++"]):
        if command and shutil.which(command[0]):
            return command
    raise InstallError(
        "the PyTorch adapter needs a C++ compiler the first time: run `apt install g++`, "
        "`dnf install gcc-c++` or `conda install cxx-compiler`, or set CXX"
    )


def _cache_folders() -> Iterator[Path]:
    if chosen := os.environ.get("VRAMP_CACHE"):
        yield Path(chosen).expanduser().absolute()
        return
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if usual.is_absolute():
        yield usual / "vramp"
    # Containers often have no home to write in. Code is loaded from here, so it must be ours alone.
    private = Path(tempfile.gettempdir()) / f"vramp-{os.getuid()}"
    try:
        private.mkdir(mode=0o700, exist_ok=True)
        about = private.lstat()
    except OSError:
        return
    if about.st_uid == os.getuid() and not about.st_mode & 0o022:
        yield private


def _name(source: Path, torch: PyTorch) -> str:
    """Covers all that the binary depends on. Not the compiler, so that it may be absent later."""
    digest = hashlib.sha256(repr((torch, os.uname().machine, _library.PATH)).encode())
    digest.update(os.confstr("CS_GNU_LIBC_VERSION").encode())  # type: ignore[union-attr]
    headers = [*source.parent.rglob("*.h"), *(_library.PACKAGE / "include").rglob("*.h")]
    for path in (Path(__file__), torch.folder / "version.py", source, *sorted(headers)):
        digest.update(path.read_bytes())
    return f"{source.stem}-torch{torch.version[0]}.{torch.version[1]}-{digest.hexdigest()[:16]}.so"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel drops the lock with its holder, so a killed rank leaves nobody waiting."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            # Some cluster file systems have no locks. Each rank then compiles, which is safe.
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
        yield


def _compile(source: Path, torch: PyTorch, target: Path) -> None:
    libraries = [torch.folder / "lib" / name for name in ("libc10.so", "libc10_cuda.so")]
    with tempfile.TemporaryDirectory(dir=target.parent, prefix="compiling-") as scratch:
        made = Path(scratch) / target.name
        command = [*_compiler(), "-O2", "-DNDEBUG", "-fPIC", "-shared", "-fvisibility=hidden"]
        command += ["-fno-plt", *flags(torch), str(source), "-o", str(made)]
        for library in (*libraries, _library.PATH):
            command += [str(library), "-Xlinker", f"-rpath={library.parent}"]
        print(f"vramp: compiling {source.name} for PyTorch {torch.name}, once", file=sys.stderr)
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            with made.open("rb") as file:
                os.fsync(file.fileno())  # loading half a library would crash
            made.replace(target)
            return
    newer = f"vramp knows PyTorch up to {NEWEST_TRIED[0]}.{NEWEST_TRIED[1]}. "
    raise InstallError(
        f"{source.name} did not compile for PyTorch {torch.name}. "
        f"{newer if torch.version > NEWEST_TRIED else ''}CXX chooses another compiler.\n"
        f"{shlex.join(command)}\n{done.stderr[:4000]}"
    )


def build(source: Path) -> Path:
    """A shared library of that file. Of several processes that ask at once, one compiles."""
    torch = find()
    name = _name(source, torch)
    problem = None
    for folder in _cache_folders():
        target = folder / name
        try:
            if not target.exists():
                folder.mkdir(parents=True, exist_ok=True)
                with _locked(target.with_suffix(".lock")):
                    if not target.exists():
                        _compile(source, torch, target)
            return target
        except OSError as error:
            problem = problem or error
    raise InstallError(
        f"the PyTorch adapter cannot be kept: {problem or 'there is no home folder'}. "
        "Set VRAMP_CACHE to a folder that you can write in."
    )


if __name__ == "__main__":
    try:
        print(*flags(find()), sep="\n")
    except InstallError as error:
        sys.exit(f"vramp: {error}")
