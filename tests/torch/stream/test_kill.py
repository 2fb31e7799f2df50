"""The docs' loop over Shar, on two processes with two workers each, killed at random steps."""

import multiprocessing
import os
import random

import pytest

from tests.adapters.killing import count_steps, run_until
from tests.adapters.model import checkpointed_loop
from tests.adapters.support import example, loopback
from tests.stream.support import torch
from tests.support import need

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("SOAK_KILLS", 2))


class Model(torch.nn.Module):
    """Its loss is a mean over utterances, and with momentum the weights remember their order."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([0.5, -0.3], dtype=torch.float64))

    def forward(self, batch, lengths):
        samples = lengths["audio"].double()
        features = torch.stack([100 * batch["audio"].abs().sum(1) / samples, samples / 1e5], 1)
        return (features @ self.weight - samples.sin()).square().mean()


def run_rank(rank, shar_folders, folder, meeting, steps, limit):
    os.setsid()  # so that one signal reaches its loader's workers too
    os.environ.update(meeting)
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    model = Model()
    count_steps(model, steps, rank, limit)
    given = {"shar_folders": shar_folders, "workers": 2, "buffer_size": 4}
    loader = example("streams.md", "Lhotse Shar", **given)["loader"]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    checkpointed_loop(folder, wrapped, optimizer, loader, rank)
    torch.save(model.weight.detach(), folder / f"final{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def run(shar_folders, folder, kill_at=None):
    """Train until the end or the kill, and return the number of steps that were begun."""
    context = multiprocessing.get_context("fork")
    folder.mkdir(exist_ok=True)
    steps = context.RawArray("i", 2)
    shared = (shar_folders, folder, loopback(), steps, kill_at or 10**6)
    ranks = [context.Process(target=run_rank, args=(rank, *shared)) for rank in range(2)]
    return run_until(kill_at, ranks, steps)


def test_a_run_killed_at_random_steps_ends_with_the_same_weights(shar_folders, tmp_path):
    need("torch._dynamo")  # the optimiser loads it, and the ranks then inherit it
    total = run(shar_folders, tmp_path / "alone")
    assert total > 40
    most = int(0.9 * total / KILLS)
    kills = random.Random(0).choices(range(max(2, most // 2), most + 1), k=KILLS)
    assert [min(n, run(shar_folders, tmp_path / "killed", n)) for n in kills] == kills
    assert run(shar_folders, tmp_path / "killed") <= total - sum(kills) + 2 * KILLS  # no restart
    for name in "final0.pt", "final1.pt":
        alone, killed = (torch.load(tmp_path / folder / name) for folder in ("alone", "killed"))
        assert torch.equal(alone, killed) and not torch.equal(alone, Model().weight)
