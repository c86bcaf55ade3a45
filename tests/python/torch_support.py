"""Short ways to say the usual things in tests of PyTorch."""

MIB = 1 << 20


def block(size, fill=None):
    import torch

    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    return tensor if fill is None else tensor.fill_(fill)


def hold_current_stream():
    """Keeps it busy for about a quarter of a second."""
    import torch

    torch.cuda._sleep(500_000_000)


def load_kernels():
    """A kernel's first launch waits for the device, which would end a hold."""
    import torch

    torch.cuda._sleep(1)
    for size in (512, 64 * MIB):
        block(size).copy_(block(size, 1))
    torch.cuda.synchronize()


def small_network(width=256):
    import torch
    from torch import nn

    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)).cuda()
