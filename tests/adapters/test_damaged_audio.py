"""Two processes with workers train through damaged audio files, are killed, and resume."""

import json
import multiprocessing
import os

import numpy as np
import pytest

import batching
from tests.adapters.killing import count_steps, run_until
from tests.adapters.model import Model, checkpointed_loop, optimizer_of, torch
from tests.adapters.skip_checks import drain
from tests.adapters.support import LENGTHS, loopback
from tests.support import need

from batching.torch import Loader  # isort: skip

soundfile = need("soundfile")
FRAMES = [*LENGTHS[:40], 150]  # the last fills a batch alone
DAMAGED = {5: b"", 17: b"RIFF, and then no header", 40: b"\0" * 900}


def new_sampler(**options):
    return batching.RandomBatchSampler(FRAMES, budget=150, **options)


STEPS = 3 * len(new_sampler(world_size=2))


class Clips:
    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return len(FRAMES)

    def __getitem__(self, index):
        return soundfile.read(self.folder / f"{index}.wav", dtype="float32")[0], index


def run_rank(rank, clips, folder, meeting, steps, limit):
    os.setsid()  # so that one signal reaches its loader's workers too
    os.environ.update(meeting)
    multiprocessing.set_start_method("fork", force=True)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    model, loader = Model(), Loader(clips, new_sampler(), num_workers=1, skip_bad=3)

    def write_down(_, arguments):
        items = arguments[0][1].tolist() if loader.weight else []
        with open(folder / f"seen{rank}", "a") as file:
            print(json.dumps([loader.state_dict()["epoch"], items]), file=file)

    model.register_forward_pre_hook(write_down)
    count_steps(model, steps, rank, limit)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    checkpointed_loop(folder, wrapped, optimizer_of(model), loader, rank)
    torch.save([model.weight.detach(), sorted(loader.skipped)], folder / f"final{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def run(clips, folder, kill_at=None):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", __name__])  # import once for all restarts
    folder.mkdir(exist_ok=True)
    steps = context.RawArray("i", 2)
    shared = (clips, folder, loopback(), steps, kill_at or STEPS)
    ranks = [context.Process(target=run_rank, args=(rank, *shared)) for rank in range(2)]
    return run_until(kill_at, ranks, steps)


@pytest.fixture
def clips(tmp_path):
    for index, frames in enumerate(FRAMES):
        samples = np.random.RandomState(index).uniform(-1, 1, (frames, 2))
        soundfile.write(tmp_path / f"{index}.wav", samples, 8000)
    for index, content in DAMAGED.items():
        (tmp_path / f"{index}.wav").write_bytes(content)
    return Clips(tmp_path)


def test_no_rank_hangs_and_no_sound_item_is_lost(clips, tmp_path):
    assert [40] in new_sampler(world_size=2).plan(all_ranks=True)
    folder = tmp_path / "killed"
    for step in STEPS // 4, STEPS // 2:
        run(clips, folder, step)
    assert run(clips, folder) < STEPS // 2

    # One process that trains on each step's sound items as one batch ends with the same weights,
    # if it divides their summed loss by the mean number of items in a step.
    model, seen = Model(), set()
    optimizer = optimizer_of(model)
    for epoch in range(3):
        plan = new_sampler(world_size=2).plan(epoch, all_ranks=True)
        for first, second in zip(plan[::2], plan[1::2], strict=True):
            sound = [index for index in first + second if index not in DAMAGED]
            loss = model(*batching.torch.pad_collate([clips[index] for index in sound]))
            (loss * len(sound) / (len(FRAMES) / (len(plan) / 2))).backward()
            optimizer.step()
            optimizer.zero_grad()
    for rank in range(2):
        weights, skipped = torch.load(folder / f"final{rank}.pt")
        assert torch.allclose(weights, model.weight, rtol=1e-10) and skipped == sorted(DAMAGED)
        for epoch, items in map(json.loads, (folder / f"seen{rank}").read_text().splitlines()):
            seen |= {(epoch, index) for index in items}
    assert seen == {(e, n) for e in range(3) for n in range(len(FRAMES)) if n not in DAMAGED}


def test_libsndfiles_error_comes_back_from_a_worker_with_its_item(clips):
    loader = Loader(clips, batching.SortedBatchSampler(FRAMES, batch_size=1), num_workers=1)
    _, errors = drain(iter(loader), soundfile.LibsndfileError)
    named = {str(error).partition(":")[0] for error in errors}
    assert named == {f"cannot load item {index}" for index in DAMAGED}
