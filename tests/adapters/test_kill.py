"""The docs' training loop on two processes, killed from outside at random steps."""

import multiprocessing
import os
import random

import pytest

from tests.adapters.killing import count_steps, run_until
from tests.adapters.model import Model, checkpointed_loop, optimizer_of, torch
from tests.adapters.support import ITEMS, loopback, new_sampler

from batching.torch import Loader  # isort: skip

STEPS = 3 * len(new_sampler(budget=100, world_size=2))


def run_rank(rank, folder, meeting, steps, limit):
    os.setsid()  # so that one signal reaches its loader's workers too
    os.environ.update(meeting)
    multiprocessing.set_start_method("fork", force=True)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    model = Model()
    count_steps(model, steps, rank, limit)
    loader = Loader(ITEMS, new_sampler(budget=100), num_workers=1)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    checkpointed_loop(folder, wrapped, optimizer_of(model), loader, rank)
    torch.save(model.weight.detach(), folder / f"final{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def run(folder, kill_at=None):
    """Train until the end or the kill, and return the number of steps that were begun."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", __name__])  # import once for all restarts
    folder.mkdir(exist_ok=True)
    steps = context.RawArray("i", 2)
    shared = (folder, loopback(), steps, kill_at or STEPS)
    ranks = [context.Process(target=run_rank, args=(rank, *shared)) for rank in range(2)]
    return run_until(kill_at, ranks, steps)


@pytest.mark.slow
def test_a_run_killed_at_random_steps_ends_with_the_same_weights(tmp_path):
    assert run(tmp_path / "alone") == STEPS
    kills = random.Random(0).choices(range(STEPS // 10, STEPS // 5), k=4)
    assert [min(step, run(tmp_path / "killed", step)) for step in kills] == kills
    assert run(tmp_path / "killed") <= STEPS - sum(kills) + len(kills)  # it did not start over
    for name in "final0.pt", "final1.pt":
        alone, killed = (torch.load(tmp_path / folder / name) for folder in ("alone", "killed"))
        assert torch.equal(alone, killed) and not torch.equal(alone, Model().weight)
