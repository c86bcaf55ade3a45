"""torch.compile(mode="reduce-overhead"), whose tree of graphs rewinds one private pool."""

import copy

import pytest
from torch_support import MIB, block, small_network

import vramp

pytestmark = pytest.mark.gpu("torch", "triton")


@pytest.fixture
def tree(torch):
    """Gives the tree's manager, with PyTorch's own checks of the pool on."""
    from torch._inductor import config, cudagraph_trees

    with config.patch({"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}):
        yield lambda: cudagraph_trees.get_manager(0, create_if_none_exists=False)
    torch._dynamo.reset()


def test_training_gives_eager_results(torch, tree):
    eager = small_network()
    network = copy.deepcopy(eager)
    compiled = torch.compile(network, mode="reduce-overhead", dynamic=True)
    for rows in (64, 64, 64, 96, 96, 64, 96, 64):
        torch.compiler.cudagraph_mark_step_begin()
        batch = torch.randn(rows, 256, device="cuda")
        for run, owner in ((compiled, network), (eager, eager)):
            owner.zero_grad()
            run(batch).square().mean().backward()
            block(MIB, 255)
        for found, expected in zip(network.parameters(), eager.parameters(), strict=True):
            torch.testing.assert_close(found.grad, expected.grad, atol=1e-5, rtol=1e-3)
    assert len(list(tree().get_roots())) == 2 and vramp.stats().graph_bytes > 0


def test_a_new_branch_is_recorded_round_live_outputs(torch, tree):
    def start(x):
        return x + 1, x[:10] * 2, x.repeat(40) - 1

    def left(x):
        return (x * 3).flip(0).cumsum(0), x[:10] + 5

    def right(x):
        return (x.repeat(40) * 5).cumsum(0), x[:10] - 7

    compiled = {f: torch.compile(f, mode="reduce-overhead") for f in (start, left, right)}
    for turn, branch in enumerate([left] * 4 + [right] * 4 + [left, right] * 2):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.arange(10_000, device="cuda") + turn
        kept, expected = list(compiled[start](x)), list(start(x))
        del kept[2 - turn // 6], expected[2 - turn // 6]
        torch.testing.assert_close(compiled[branch](kept[0]), branch(expected[0]))
        torch.testing.assert_close(kept, expected)
    assert tree().debug_checkpointing_counter > 0
