"""M3 with Python's own faulthandler, enabled before and after vramp's handler.

Usage: test_faulthandler.py LIBRARY. Each order is a process of its own, which ends by crashing.
"""

import ctypes as c
import faulthandler
import os
import resource
import signal
import subprocess
import sys

WRITE = 3
EXIT_SKIPPED = 77


class DeviceOptions(c.Structure):
    _fields_ = [("struct_size", c.c_size_t), ("name", c.c_char_p)]


class Range(c.Structure):
    _fields_ = [
        ("struct_size", c.c_size_t),
        ("address", c.c_void_p),
        ("bytes", c.c_size_t),
        ("access", c.c_int),
        ("pointer", c.c_void_p),
    ]


def play(vramp, name, order):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    device, stream, managed, data = (c.c_void_p() for _ in range(4))
    size, lease = c.c_size_t(1 << 20), c.c_uint64()
    if order == "before":
        faulthandler.enable()
    options = DeviceOptions(c.sizeof(DeviceOptions), name.encode())
    assert vramp.vramp_device_open(c.byref(options), c.byref(device)) == 0
    assert vramp.vramp_stream_create(device, c.byref(stream)) == 0
    assert vramp.vramp_managed_create(c.byref(device), c.c_size_t(1), None, c.byref(managed)) == 0
    assert vramp.vramp_managed_alloc(managed, size, None, c.byref(data)) == 0
    if order == "after":
        faulthandler.enable()
    whole = Range(c.sizeof(Range), data, size, WRITE)
    one = c.c_size_t(1)
    assert vramp.vramp_managed_acquire(managed, c.byref(whole), one, stream, c.byref(lease)) == 0
    assert vramp.vramp_stream_fill(stream, c.c_void_p(whole.pointer), 0x61616161, size) == 0
    assert vramp.vramp_managed_release(managed, lease) == 0
    assert c.string_at(data, size.value) == b"a" * size.value
    print("served", flush=True)
    c.string_at(8, 8)


def main():
    vramp, name = c.CDLL(sys.argv[1]), os.environ.get("VRAMP_TEST_DEVICE", "host")
    if len(sys.argv) > 2:
        play(vramp, name, sys.argv[2])
    gpus = c.c_int()
    if name != "host" and vramp.vramp_device_count(c.byref(gpus)) == 0 and gpus.value == 0:
        print("skipped: there is no GPU")
        sys.exit(EXIT_SKIPPED)
    for order in ("before", "after"):
        command = [sys.executable, __file__, sys.argv[1], order]
        child = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert child.stdout == "served\n", child
        assert child.stderr.count("Fatal Python error: Segmentation fault") == 1, child
        assert child.returncode == -signal.SIGSEGV, child


if __name__ == "__main__":
    main()
