import contextlib

import numpy as np
import pytest

import batching
from tests.adapters.model import torch
from tests.adapters.support import LENGTHS, Crash, Seen, example, expected, new_sampler
from tests.support import need

lhotse = need("lhotse")
from batching.lhotse import CutSampler, Loader  # noqa: E402

SECONDS, BUDGET = LENGTHS / 100, 2.0
BATCHES = [sorted(b) for b in expected(batching.AlternatedBatchSampler(SECONDS, budget=BUDGET))]
STOP = len(BATCHES) // 3 + 2


@pytest.fixture(scope="module")
def cuts(tmp_path_factory):
    """A lazy set of cuts from one real recording."""
    folder = tmp_path_factory.mktemp("cuts")
    need("soundfile").write(folder / "a.wav", np.zeros(8000), 8000)
    recording = lhotse.Recording.from_file(folder / "a.wav")
    found = [
        lhotse.MonoCut(
            str(index),
            start=0,
            duration=seconds,
            channel=0,
            recording=recording,
            supervisions=[lhotse.SupervisionSegment(str(index), "a", 0, seconds, text=str(index))],
        )
        for index, seconds in enumerate(SECONDS.tolist())
    ]
    lhotse.CutSet.from_cuts(found).to_file(folder / "cuts.jsonl.gz")
    return lhotse.load_manifest_lazy(folder / "cuts.jsonl.gz")


def new_dataset():
    return lhotse.dataset.K2SpeechRecognitionDataset(input_strategy=lhotse.dataset.AudioSamples())


def indices_in(batch):
    return sorted(map(int, batch["supervisions"]["text"]))  # the dataset reorders its cuts


def train(cuts, workers, states, limit=None):
    seen = Seen(limit)
    names = {"dataset": new_dataset(), "cuts": cuts, "budget": BUDGET, "workers": workers}
    names |= {"saved_state": states[-1], "save_checkpoint": states.append}
    with contextlib.suppress(Crash):
        example(
            "trainers.md",
            "Lhotse and icefall",
            train_step=lambda batch: seen.note(indices_in(batch)),
            **names,
        )
    return seen


@pytest.mark.parametrize("workers", [0, 2])
def test_three_epochs_with_a_resume_in_the_middle_of_one(cuts, workers):
    states = [None]
    assert train(cuts, workers, states, STOP) == BATCHES[:STOP]
    assert train(cuts, workers, states) == BATCHES[STOP:]


def test_the_scan_for_the_worst_batches_keeps_a_loaded_position(cuts):
    states = [None]
    train(cuts, 0, states, STOP)
    loader = Loader(new_dataset(), CutSampler(cuts, "alternated", budget=BUDGET), batch_size=None)
    loader.load_state_dict(states[-1])
    worst, _ = lhotse.dataset.find_pessimistic_batches(loader.sampler)
    assert isinstance(worst["single_longest_cut"], lhotse.CutSet)
    loader.sampler.set_epoch(1)
    assert indices_in(next(iter(loader))) == BATCHES[STOP]


def test_a_plain_data_loader_takes_the_cut_sampler(cuts):
    sampler = CutSampler(cuts, new_sampler())
    loader = torch.utils.data.DataLoader(
        new_dataset(), sampler=sampler, batch_size=None, num_workers=1
    )
    found = [indices_in(batch) for _ in range(3) for batch in loader]
    assert found == list(map(sorted, expected())) and len(found) == 3 * len(loader)
    assert sampler.meter.result().missing == 0


def test_wrong_set_ups_stop(cuts):
    with pytest.raises(ValueError, match="has 5 items, but the sampler has 83"):
        CutSampler(cuts.subset(first=5), new_sampler())
    with pytest.raises(TypeError, match="give budget to the sampler itself"):
        CutSampler(cuts, new_sampler(), budget=3)
    with pytest.raises(TypeError, match="must be a CutSampler"):
        Loader(new_dataset(), new_sampler())
