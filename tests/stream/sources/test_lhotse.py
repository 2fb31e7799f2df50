import random
from itertools import chain, islice

import pytest

from tests.adapters.support import example
from tests.stream.support import check_resuming, load, stateful
from tests.support import need

CutSet = need("lhotse").CutSet
from batching.lhotse import CutSampler  # noqa: E402
from batching.torch import BatchedStream  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def names(batches):
    return [[cut.id for cut in batch] for batch in batches]


def shar(folders, **options):
    return CutSet.mux(*(CutSet.from_shar(in_dir=folder, **options) for folder in folders))


def make(cuts, **options):
    return BatchedStream(cuts, "duration", strategy="sorted", budget=20, buffer_size=12, **options)


def test_the_docs_example_gives_every_utterances_audio(shar_folders, an4):
    given = {"shar_folders": shar_folders, "workers": 2, "buffer_size": 50}
    samples = []
    for batch, lengths in example("streams.md", "Lhotse Shar", **given)["loader"]:
        assert batch["audio"].numel() <= 60 * 16_000
        samples += zip(batch["id"], lengths["audio"].tolist(), strict=True)
    assert sorted(samples) == sorted((name, round(16_000 * seconds)) for name, _, seconds in an4)


@pytest.mark.parametrize("split", [True, False])
def test_its_flag_tells_how_ranks_and_workers_share_it(shar_folders, an4, split, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    cuts, found = shar(shar_folders, split_for_dataloading=split).filter(bool).map(lambda c: c), []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        found += chain(*names(load(make(cuts), 2)))
        with pytest.raises(ValueError, match="lost or doubled.*split_for_dataloading=True"):
            iter(make(cuts, sharded=not split))
    assert sorted(found) == sorted(name for name, _, _ in an4)


def test_set_ups_that_no_value_of_sharded_would_mend_are_refused(shar_folders):
    split = CutSet.from_shar(in_dir=shar_folders[0], split_for_dataloading=True)
    whole = CutSet.from_shar(in_dir=shar_folders[1])
    randomized = shar(shar_folders, shuffle_shards=True, seed="randomized")
    for cuts, sharded, message in [
        (CutSet.mux(split, whole), None, "to every CutSet.from_shar"),
        (whole.shuffle(), None, "in another order"),
        (randomized, None, "pass sharded=True if"),
        (randomized, False, "in another order"),
        (split, True, r"splits as \(rank, world_size\) = \(0, 1\) on rank 1"),  # as when spawned
    ]:
        with pytest.raises(ValueError, match=message):
            iter(make(cuts, sharded=sharded, rank=1, world_size=2))
    assert next(iter(make(randomized, sharded=True, rank=1, world_size=2)))


@pytest.mark.parametrize("persistent", [False, True])
def test_shuffled_shards_resume_in_any_epoch(shar_folders, persistent):
    def new_loader():
        cuts = shar(shar_folders, split_for_dataloading=True, shuffle_shards=True)
        return stateful(make(cuts), 2, persistent_workers=persistent)

    first, second, _ = check_resuming(new_loader, names, every=29)
    assert sorted(chain(*first)) == sorted(chain(*second))
    assert set(chain(*first[:4])) != set(chain(*second[:4]))


def test_an_endless_mux_resumes(shar_folders):
    stream, resumed = (make(shar(shar_folders, shuffle_shards=True).repeat()) for _ in range(2))
    batches = iter(stream)
    assert sum(map(len, islice(batches, 30))) > 100
    resumed.load_state_dict(stream.state_dict())
    assert names(islice(resumed, 20)) == names(islice(batches, 20))


def test_a_function_of_the_epoch_makes_its_shuffle_resumable(shar_folders):
    def cuts(epoch):
        return CutSet.from_shar(in_dir=shar_folders[1]).shuffle(random.Random(epoch), 10)

    check_resuming(lambda: make(cuts), names, every=7)


def test_a_cut_sampler_takes_only_its_manifests(shar_folders):
    with pytest.raises(ValueError, match="stay in memory.*BatchedStream"):
        CutSampler(shar(shar_folders), "sorted", budget=20)
    manifests = CutSet.from_shar({"cuts": sorted(shar_folders[0].glob("cuts*"))})
    assert sum(map(len, CutSampler(manifests, "sorted", budget=20))) == 61
