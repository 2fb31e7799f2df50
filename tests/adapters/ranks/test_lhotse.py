import contextlib
import itertools
import operator
import pickle

import numpy as np
import pytest

import batching
from tests.adapters.model import torch
from tests.adapters.support import LENGTHS, Crash, Seen, example, expected, new_sampler
from tests.support import need

lhotse = need("lhotse")
from batching.lhotse import CutSampler, Loader  # noqa: E402

SECONDS, BUDGET = LENGTHS / 100, 2.0
SPREAD = batching.AutoBatchSampler(SECONDS, budget=BUDGET, spread=True)
BATCHES = [sorted(batch) for batch in expected(SPREAD)]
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
    loader = Loader(
        new_dataset(), CutSampler(cuts, "auto", budget=BUDGET, spread=True), batch_size=None
    )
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


def test_the_cut_sampler_saves_the_loops_position_while_workers_draw_ahead(cuts):
    sampler = CutSampler(cuts, new_sampler())
    loader = torch.utils.data.DataLoader(
        new_dataset(), sampler=sampler, batch_size=None, num_workers=2
    )
    before = sampler.state_dict()
    next(iter(loader))
    assert sampler.state_dict() == before
    states = [sampler.state_dict() for _ in loader]
    assert [state["consumed"] for state in states[:-1]] == list(range(1, len(loader)))
    assert states[-1]["epoch"] == 1
    with pytest.raises(RuntimeError, match=r"batching\.lhotse\.Loader"):
        _ = sampler.weight


def test_wrong_set_ups_stop(cuts):
    with pytest.raises(ValueError, match="has 5 items, but the sampler has 83"):
        CutSampler(cuts.subset(first=5), new_sampler())
    with pytest.raises(TypeError, match="give budget to the sampler itself"):
        CutSampler(cuts, new_sampler(), budget=3)
    with pytest.raises(TypeError, match="must be a CutSampler"):
        Loader(new_dataset(), new_sampler())
    with pytest.raises(TypeError, match=r"cuts\.filter"):
        CutSampler(cuts, new_sampler()).filter(bool)


def ids_in(cut_sets):
    return [sorted(int(cut.id) for cut in each) for each in cut_sets]


def test_the_loader_has_the_members_of_every_loader(cuts):
    loader = Loader(new_dataset(), CutSampler(cuts, "auto", budget=BUDGET, spread=True))
    loader.set_epoch(1)
    assert loader.epoch == 1
    for batch, wanted in zip(loader, BATCHES[len(loader) :], strict=False):
        assert sorted(loader.indices) == indices_in(batch) == wanted
    assert loader.meter.result().missing == 0 and loader.epoch == 2


def test_mapped_batches_reach_the_dataset_and_the_sampler_pickles_in_mid_pass(cuts):
    sampler = CutSampler(cuts, "auto", budget=BUDGET)
    sampler = sampler.map(operator.methodcaller("pad", duration=0.5))
    assert {cut.duration for cut in next(sampler)} == {0.5}
    loader = Loader(new_dataset(), pickle.loads(pickle.dumps(sampler)))
    assert next(iter(loader))["inputs"].shape[1] == 4000


@pytest.mark.parametrize("kind", ["ZipSampler", "RoundRobinSampler"])
def test_lhotses_own_samplers_combine_ours_and_resume_them(cuts, kind):
    halves = cuts.to_eager().split(2)

    def parts():
        return [CutSampler(half, "alternated", batch_size=4) for half in halves]

    def combined(epoch, state=None):
        sampler = getattr(lhotse.dataset, kind)(*parts())
        if state:
            sampler.load_state_dict(state)
        sampler.set_epoch(epoch)
        return sampler

    for epoch in 0, 1:
        alone = [part.set_epoch(epoch) or ids_in(part) for part in parts()]
        pairs = list(zip(*alone, strict=True))
        merged = [sorted(a + b) for a, b in pairs]
        wanted = merged if kind == "ZipSampler" else [batch for pair in pairs for batch in pair]
        sampler = combined(epoch)
        first = ids_in(itertools.islice(sampler, 3))
        assert first + ids_in(combined(epoch, sampler.state_dict())) == wanted
        assert "cuts kept" in sampler.get_report()


def test_the_weights_follow_the_counts_and_other_cuts_lengths_are_noticed(cuts):
    steps = {"using": [batching.Steps(accumulate=2)]}
    loader = Loader(new_dataset(), CutSampler(cuts, new_sampler(**steps), counts=LENGTHS))
    weights = loader.sampler.sampler.loss_weights(LENGTHS) / 2
    assert [loader.weight for _ in loader] == pytest.approx(weights) and loader.ends_step
    with pytest.raises(ValueError, match="do not have the sampler's lengths"):
        list(CutSampler(list(cuts)[::-1], new_sampler()))


def test_a_cut_that_cannot_be_loaded_is_named_or_left_out(cuts):
    damaged = list(cuts)
    damaged[13] = lhotse.utils.fastcopy(damaged[13], start=9.0)  # beyond its recording

    def new_loader(**options):
        sampler = CutSampler(damaged, "random", budget=BUDGET, world_size=1)
        return Loader(new_dataset(), sampler, **options)

    with pytest.raises(Exception, match="cannot load item 13, cut '13'"):
        list(new_loader())
    loader = new_loader(skip_bad=1, num_workers=1)
    texts = [(sorted(map(int, b["supervisions"]["text"])), loader.indices) for b in loader]
    assert all(held == sorted(indices) for held, indices in texts) and list(loader.skipped) == [13]
    assert sum(len(held) for held, _ in texts) == len(damaged) - 1
    with pytest.raises(TypeError, match="cut_transforms"):
        loader.sampler.map(operator.methodcaller("pad"))


@pytest.mark.parametrize("kind", ["SimpleCutSampler", "DynamicCutSampler"])
def test_the_state_of_lhotses_own_sampler_is_refused_with_a_way_on(cuts, kind):
    theirs = getattr(lhotse.dataset, kind)(cuts, max_duration=BUDGET)
    theirs.set_epoch(2)
    loader = Loader(new_dataset(), CutSampler(cuts, "sorted", budget=BUDGET))
    with pytest.raises(ValueError, match=r"Lhotse's own samplers.* set_epoch\(2\)"):
        loader.load_state_dict(theirs.state_dict())
