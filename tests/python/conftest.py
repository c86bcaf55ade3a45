"""What the Python tests share. An install cannot be undone, so some tests need a new process."""

import ctypes
import functools
import importlib.util
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest


@functools.cache
def has_gpu():
    from vramp._library import lib

    count = ctypes.c_int()
    return lib.vramp_device_count(ctypes.byref(count)) == 0 and count.value > 0


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if not has_gpu():
            pytest.skip("there is no GPU")
        for module in mark.args:
            if importlib.util.find_spec(module) is None:
                pytest.skip(f"{module} is not installed")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("VRAMP_LIMIT", "VRAMP_SPILL", "VRAMP_TRACE", "VRAMP_DEVICE", "RANK"):
            patch.delenv(name, raising=False)
        if "VRAMP_CACHE" not in os.environ:
            patch.setenv("VRAMP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


class Site:
    """A backend on a device, and vramp's calls with both filled in."""

    def __init__(self, backend, device):
        import vramp

        self.backend, self.device = backend, device
        self.xp = pytest.importorskip(backend, exc_type=ImportError)
        self.replaced = device == "cuda" and bool(os.environ.get("VRAMP_TEST_INSTALL"))
        if self.replaced:
            getattr(vramp, backend).install()
        for call in (vramp.map, vramp.iterate, vramp.plan):
            setattr(self, call.__name__, functools.partial(call, backend=backend, device=device))

    def put(self, array):
        if self.backend != "torch":
            return self.xp.array(array)
        return self.xp.from_numpy(array.copy("K")).to("cpu" if self.device == "host" else "cuda")

    def get(self, array):
        if self.backend == "torch":
            return array.detach().cpu().numpy()
        return array.get() if self.backend == "cupy" else array

    def plain(self, fn, *arrays):
        return self.get(fn(*map(self.put, arrays)))


SITES = [
    pytest.param(("numpy", "host"), id="numpy"),
    pytest.param(("torch", "host"), id="torch-host"),
    pytest.param(("cupy", "cuda"), id="cupy", marks=pytest.mark.gpu("cupy")),
    pytest.param(("torch", "cuda"), id="torch-cuda", marks=pytest.mark.gpu("torch")),
]


@pytest.fixture(params=SITES)
def site(request):
    return Site(*request.param)


@pytest.fixture(params=SITES[1::2])
def torch_site(request):
    return Site(*request.param)


@pytest.fixture
def fresh():
    """Runs a test file's function in a new process, and returns the finished process."""

    def run(function, env=None, timeout=300):
        source = Path(inspect.getfile(function))
        call = f"import {source.stem}; {source.stem}.{function.__name__}()"
        path = os.pathsep.join([str(source.parent), *filter(None, sys.path)])
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", call],
            env={**os.environ, "PYTHONPATH": path, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    return run


@pytest.fixture(scope="session")
def numba_kernels():
    """Some pairs of Numba and NumPy can make arrays, but compile nothing. This opens no device."""
    from numba import cuda

    try:
        cuda.compile_ptx(lambda: None, (), cc=(7, 5))
    except AttributeError as error:
        pytest.skip(f"this Numba cannot compile a kernel: {error}")


@pytest.fixture(scope="module")
def installed_torch():
    import torch

    import vramp

    vramp.torch.install()
    return torch


@pytest.fixture
def torch(installed_torch):
    """PyTorch on an empty pool with no limit."""
    import gc

    import vramp

    def empty():
        gc.collect()
        installed_torch.cuda.synchronize()
        installed_torch._C._cuda_clearCublasWorkspaces()
        installed_torch.cuda.empty_cache()
        installed_torch.cuda.reset_peak_memory_stats()
        installed_torch.cuda.reset_accumulated_memory_stats()

    empty()
    yield installed_torch
    vramp.configure(limit=0)
    installed_torch.cuda.set_per_process_memory_fraction(1.0)
    empty()
    vramp.configure(spill=0)
