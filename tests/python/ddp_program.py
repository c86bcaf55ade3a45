"""Training as torchrun runs it, for test_torch_distributed.py: BACKEND ALLOCATOR FOLDER."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, TensorDataset

import vramp

inherited = []


def free_inherited(worker):
    inherited.clear()


def main(backend, allocator, folder):
    if allocator == "vramp":
        vramp.torch.install()
        assert not vramp._library.lib.vramp_shared_pool_at(0), "the install opened a device"
    device = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
    torch.cuda.set_device(device)
    distributed.init_process_group(backend)
    rank = distributed.get_rank()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 2048)).cuda()
    network = nn.parallel.DistributedDataParallel(network, device_ids=[device], bucket_cap_mb=4)
    optimizer = torch.optim.AdamW(network.parameters())
    torch.manual_seed(rank)
    data = TensorDataset(torch.randn(1024, 64))
    loader = DataLoader(
        data,
        64,
        num_workers=2,
        pin_memory=True,
        worker_init_fn=free_inherited,
        multiprocessing_context="fork",
    )
    inherited.append(torch.full((1 << 20,), 7, device="cuda"))
    for _ in range(2):
        for (batch,) in loader:
            with vramp.tag(f"step of rank {rank}"):
                optimizer.zero_grad()
                network(batch.cuda(non_blocking=True)).square().mean().backward()
                optimizer.step()
    assert inherited[0].unique().tolist() == [7]
    assert torch.cuda.get_allocator_backend() == allocator
    if allocator == "vramp":
        assert vramp.stats().device == f"cuda:{device}"
        assert not vramp._library.lib.vramp_shared_pool_at(1), "another device was opened"
    weights = torch.cat([weights.detach().flatten() for weights in network.parameters()])
    torch.save(weights.cpu(), Path(folder) / f"{allocator}{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
