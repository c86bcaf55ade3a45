"""What a user is told when the adapter cannot be had. PyTorch and the compiler are made up."""

import sys
import tempfile

import pytest

import vramp
from vramp.torch import toolchain


@pytest.fixture
def pytorch(tmp_path, monkeypatch):
    """Makes an importable PyTorch of some version, with CUDA's header beside it."""

    def make(version="2.11.0", cuda="13.0"):
        files = {
            "torch/__init__.py": "",
            "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
            "nvidia/cu13/include/cuda_runtime_api.h": "#define CUDART_VERSION 13000\n",
        }
        for name, text in files.items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path / "site")

    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho text >"$2"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("VRAMP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(vramp._pool, "frameworks", {})
    monkeypatch.setitem(sys.modules, "torch", None)  # so that the real one, or none, comes back
    del sys.modules["torch"]
    make()
    return make


def refusal():
    with pytest.raises(vramp.InstallError) as caught:
        vramp.torch.install()
    return str(caught.value)


@pytest.mark.parametrize(
    ("version", "cuda", "words"),
    [
        ("2.11.0+cpu", None, "built without CUDA"),
        ("2.7.1", "12.6", "needs PyTorch 2.8 or later"),
        ("2.11.0", "99.0", "pip install 'nvidia-cuda-runtime==99.*'"),
    ],
)
def test_an_unsuitable_pytorch(pytorch, version, cuda, words):
    pytorch(version, cuda)
    assert words in refusal()


def test_no_pytorch(pytorch):
    sys.modules["torch"] = None
    assert "PyTorch cannot be imported" in refusal()


def test_no_compiler(pytorch, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CXX", "absent++")
    assert "CXX names absent++" in refusal()
    monkeypatch.delenv("CXX")
    assert "apt install g++" in refusal()


def test_a_failed_compilation_is_shown_and_not_kept(pytorch, tmp_path):
    pytorch("3.0.0a0+git1234")
    (tmp_path / "compiler").write_text("#!/bin/sh\necho 'error: no such method' >&2\nexit 1\n")
    assert "no such method" in refusal() and "knows PyTorch up to" in refusal()
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".lock"]


def test_a_damaged_adapter_is_named(pytorch):
    assert str(toolchain.build(toolchain.ADAPTER)) in refusal()


def test_another_pytorch_gets_another_adapter(pytorch):
    before = toolchain.build(toolchain.ADAPTER)
    assert toolchain.build(toolchain.ADAPTER) == before
    pytorch("2.11.1")
    assert toolchain.build(toolchain.ADAPTER) != before


def test_where_the_cache_goes(pytorch, tmp_path, monkeypatch):
    monkeypatch.setenv("VRAMP_CACHE", str(tmp_path / "compiler" / "cache"))
    assert "Set VRAMP_CACHE" in refusal()
    monkeypatch.delenv("VRAMP_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert toolchain.build(toolchain.ADAPTER).parent == tmp_path / "home" / "vramp"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "compiler"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    private = toolchain.build(toolchain.ADAPTER).parent
    assert private.parent == tmp_path
    private.chmod(0o777)
    assert "Set VRAMP_CACHE" in refusal()
