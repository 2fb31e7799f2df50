import subprocess
import sys

import numpy as np
import pytest

import batching
from tests.adapters.collate_checks import CollateChecks
from tests.adapters.support import ITEMS, LENGTHS, Seen, example, expected, new_sampler
from tests.support import need

torch = need("torch")
from batching.torch import BatchedStream, Loader, StatefulLoader, pad_collate  # noqa: E402
from batching.torch.hooks import TorchHooks  # noqa: E402


class TestCollate(CollateChecks):
    collate = staticmethod(pad_collate)
    to_numpy = staticmethod(np.asarray)

    def test_the_docs_example(self):
        assert example("training.md", "Padding")["batch"]["audio"].dtype == torch.float32

    def test_tensors_keep_bfloat16_and_gradients(self):
        items = [torch.ones(n, dtype=torch.bfloat16, requires_grad=True) for n in (1, 2)]
        batch, _ = pad_collate(items, pad_value=-float("inf"))
        batch[0, 0].backward()
        assert batch.dtype == torch.bfloat16 and batch[0, 1].isinf() and items[0].grad == 1

    def test_a_pad_value_must_fit_a_tensor(self):
        with pytest.raises(ValueError, match="does not fit"):
            pad_collate([torch.ones(2, dtype=torch.uint8)], pad_value=-100)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=["no workers", "forked", "persistent", "spawned"],
)
def test_a_bare_sampler_gives_a_data_loader_one_epoch_a_pass(options):
    loader = torch.utils.data.DataLoader(
        ITEMS, batch_sampler=new_sampler(), collate_fn=pad_collate, **options
    )
    seen = Seen()
    for _ in range(3):
        for batch, lengths in loader:
            seen.note(batch[1])
            assert lengths[0].tolist() == LENGTHS[seen[-1]].tolist()
    assert seen == expected()


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (ITEMS[1:], {}, "has 82 items, but the sampler has 83 lengths"),
        (iter(ITEMS), {}, r"len\(\) and indexing"),
        (ITEMS, {"shuffle": True}, "leave out shuffle"),
        (ITEMS, {"in_order": False}, "in_order=False"),
    ],
)
def test_a_loader_refuses_what_would_give_wrong_batches(dataset, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Loader(dataset, new_sampler(), **options)


def test_a_dataset_that_shrinks_later_is_noticed():
    loader = Loader(dataset := list(ITEMS), new_sampler())
    dataset.pop()
    with pytest.raises(ValueError, match="has 82 items"):
        next(iter(loader))


def test_the_launchers_rank_counts_before_there_is_a_process_group(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    sampler = new_sampler()
    list(sampler)
    found = [batch[1].tolist() for batch, _ in Loader(ITEMS, sampler)]
    assert found == new_sampler(rank=2, world_size=3).plan(1)


def test_an_unknown_state_is_refused():
    need("torchdata")
    loader = StatefulLoader(ITEMS, new_sampler())
    with pytest.raises(ValueError, match="it has version 2"):
        loader.load_state_dict(loader.state_dict() | {"version": 2})


@pytest.mark.slow
def test_importing_needs_no_trainer():
    others = {"accelerate", "lightning", "transformers", "torchdata", "lhotse", "mxnet"}
    code = f"import sys, batching.torch; sys.exit(', '.join({others} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


class SetUpInEachWorker(list):
    offset = 0

    def __getitem__(self, index):
        return index + self.offset


def set_offset(_):
    torch.utils.data.get_worker_info().dataset.offset = 100


def test_a_worker_init_fn_finds_the_users_dataset():
    options = {"num_workers": 1, "worker_init_fn": set_offset, "collate_fn": list}
    loader = Loader(SetUpInEachWorker(ITEMS), new_sampler(), **options)
    assert min(map(min, loader)) == 100 and loader.worker_init_fn is set_offset


def test_a_pass_draws_the_random_numbers_that_a_data_loader_draws():
    stock = torch.utils.data.DataLoader(ITEMS, batch_sampler=new_sampler(), collate_fn=list)
    states = []
    for loader in stock, Loader(ITEMS, new_sampler()):
        torch.manual_seed(0)
        list(loader)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


@pytest.mark.parametrize("streams", [False, True])
def test_a_trainers_seed_is_used_unless_the_user_or_a_state_has_one(streams):
    class Seeded(TorchHooks):
        def seed(self):
            return 7

    def new_loader(hooks=None, **seed):
        options = {"collate_fn": list, "hooks": hooks}
        if streams:
            stream = BatchedStream(range(83), float, strategy="random", batch_size=8, **seed)
            return Loader(stream, **options)
        return Loader(range(83), new_sampler(**seed), **options)

    assert list(new_loader(Seeded())) == list(new_loader(seed=7))
    assert list(new_loader(Seeded(), seed=0)) == list(new_loader())
    whole, resumed = new_loader(), new_loader(Seeded())
    steps = [(batch, whole.state_dict()) for _ in range(2) for batch in whole]
    resumed.load_state_dict(steps[2][1])
    assert list(resumed) + list(resumed) == [batch for batch, _ in steps[3:]]


def test_a_resumed_pass_leaves_the_restored_random_state_alone():
    loader = Loader(ITEMS, new_sampler())
    loader.sampler.seek(0, 2)
    before = torch.get_rng_state()
    list(loader)
    assert torch.equal(before, torch.get_rng_state())


def test_a_bad_item_is_found_in_a_dataset_that_loads_batches():
    class InBatches(list):
        def __getitems__(self, indices):
            return [[1 // (index - 13)] * LENGTHS[index] for index in indices]

    with pytest.raises(ZeroDivisionError, match="item 13"):
        list(Loader(InBatches(ITEMS), new_sampler()))
    loader = Loader(InBatches(ITEMS), new_sampler(), skip_bad=1)
    assert sum(len(lengths) for _, lengths in loader) == 82 and list(loader.skipped) == [13]


@pytest.mark.parametrize("spec", ["auto:max_padding=0.3", "steps:step_size=24"])
def test_nothing_is_missing_after_a_resume_on_other_ranks(spec):
    before = batching.create(spec, LENGTHS, budget=200, world_size=2)
    before.seek(0, 2 * before.accumulate)
    loader = Loader(ITEMS, batching.create(spec, LENGTHS, budget=200))
    loader.load_state_dict(before.state_dict())
    missing = [loader.meter.result().missing for _ in loader]
    assert 0 < missing[0] < loader.meter.result().items < len(ITEMS) and missing[-1] == 0


def test_an_inference_job_that_failed_finishes_with_a_lower_budget():
    def model(batch):
        if batch[0].numel() > 300:
            raise torch.OutOfMemoryError
        return batch[1]

    names = {"dataset": ITEMS, "lengths": LENGTHS, "model": model}
    found = example("training.md", "Finish after a failure", **names)
    assert found["results"].gather() == list(range(len(ITEMS))) and found["budget"] < 200
