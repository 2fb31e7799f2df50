"""What both frameworks' loaders do with items that cannot be loaded. A subclass gives `Loader`."""

import errno
import json

import numpy as np
import pytest

import batching
from batching.core.checks import as_array
from tests.adapters.support import ITEMS, LENGTHS, flat

EVERY = list(range(len(ITEMS)))


class Damaged:
    """A dataset in which some items raise."""

    def __init__(self, bad, items=ITEMS, error=None):
        self.bad, self.items, self.error = set(bad), items, error

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        if index in self.bad:
            raise self.error() if self.error else OSError(errno.EIO, "bad block", f"{index}.wav")
        return self.items[index]


class Labelled:
    """Gives a new dict for each call. Item 13 has no label."""

    def __len__(self):
        return len(ITEMS)

    def __getitem__(self, index):
        return {"tokens": [5] * LENGTHS[index], "label": None if index == 13 else 1}


class TwoPartError(Exception):
    """Pickling cannot build it again, and its message is not its argument."""

    def __init__(self, code, path):
        super().__init__()
        self.code, self.message = code, f"{path} is cut short"

    def __str__(self):
        return self.message


def two_part_error():
    return TwoPartError(7, "a.wav")


def undecodable():
    return UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte")


def sorted_sampler(**options):
    return batching.SortedBatchSampler(LENGTHS, batch_size=4, **options)


def held(batch):
    """The items that a batch's tensors hold."""
    return as_array("", batch[0][1]).tolist()


def drain(batches, kind=OSError):
    """Go on after each error; give the batches' items, and the errors."""
    found, errors = [], []
    while True:
        try:
            found.append(held(next(batches)))
        except kind as error:
            errors.append(error)
        except StopIteration:
            return found, errors


class SkipChecks:
    Loader = pad_collate = None
    collating = ""

    @pytest.mark.parametrize("workers", [0, 1])
    def test_a_loop_that_catches_an_error_gets_the_rest_of_the_epoch(self, workers):
        plan = sorted_sampler().plan()
        bad = [plan[0][1], plan[7][0], plan[-1][0]]
        loader = self.Loader(Damaged(bad), sorted_sampler(), num_workers=workers)
        for epoch in 1, 2:
            found, errors = drain(iter(loader))
            assert found == [batch for batch in plan if not set(batch) & set(bad)]
            assert loader.epoch == epoch and loader.meter.result().items == len(flat(found))
            for index, error in zip(bad, errors, strict=True):
                assert f"item {index}:" in str(error)
                assert (error.errno, error.filename) == (errno.EIO, f"{index}.wav")

    @pytest.mark.parametrize("workers", [0, 1])
    @pytest.mark.parametrize("error", [two_part_error, undecodable, KeyError, StopIteration])
    def test_an_error_names_its_item_and_keeps_its_type(self, workers, error):
        kind = RuntimeError if error is StopIteration else type(error())
        loader = self.Loader(Damaged([13], error=error), sorted_sampler(), num_workers=workers)
        _, (raised,) = drain(iter(loader), kind)
        assert type(raised) is kind and "item 13" in str(raised)
        assert getattr(raised, "code", 7) == 7
        if workers:
            assert "in __getitem__" in str(raised.__cause__)

    def test_a_state_saved_on_an_error_has_that_batch_still_ahead(self):
        plan = sorted_sampler().plan()
        loader, mended = (self.Loader(d, sorted_sampler()) for d in (Damaged(plan[5]), ITEMS))
        with pytest.raises(OSError, match="bad block"):
            list(loader)
        mended.load_state_dict(loader.state_dict())
        assert list(map(held, mended)) == plan[5:]

    @pytest.mark.parametrize("workers", [0, 1])
    @pytest.mark.parametrize("counts", [None, LENGTHS])
    def test_a_bad_item_costs_that_item_alone(self, workers, counts, caplog):
        sampler = sorted_sampler(using=[batching.Steps(accumulate=3)])
        plan, each = sampler.plan(), np.ones(len(ITEMS)) if counts is None else counts
        bad = {plan[0][0], *plan[2], *plan[4], plan[-1][-1]}  # plan[2] would end a step
        options = {"num_workers": workers, "counts": counts, "skip_bad": len(bad)}
        loader = self.Loader(Damaged(bad), sampler, **options)
        for _ in range(2):
            steps, step, weights, volume = [], [], [], 0
            for batch in loader:
                assert held(batch) == loader.indices != []
                step += loader.indices
                weights.append(loader.weight / each[loader.indices].sum())
                volume += np.prod(batch[0][0].shape[:2])
                if loader.ends_step:
                    assert weights == pytest.approx([len(plan) / 3 / each.sum()] * len(weights))
                    steps.append(sorted(step))
                    step, weights = [], []
            assert steps == [
                sorted(set(flat(plan[n : n + 3])) - bad) for n in range(0, len(plan), 3)
            ]
            assert {index: e.filename for index, e in loader.skipped.items()} == {
                index: f"{index}.wav" for index in bad
            }
            found = loader.meter.as_dict("")
            assert (found["missing"], found["skipped"]) == (len(bad), len(bad))
            assert (found["padded"], found["real"]) == (volume, LENGTHS[flat(steps)].sum())
        assert caplog.text.count(f"cannot load item {plan[0][0]}: bad block") == 2

    def test_one_too_many_stops_the_run_also_after_a_resume(self):
        plan = sorted_sampler().plan()
        dataset = Damaged([plan[1][0], plan[3][0], plan[9][0]])
        first, second, third = (
            self.Loader(dataset, sorted_sampler(), skip_bad=n) for n in (2, 2, 3)
        )
        states = []
        with pytest.raises(RuntimeError, match=f"skip_bad=2.*item {plan[9][0]}"):
            for _ in first:
                states.append(json.loads(json.dumps(first.state_dict())))
        second.load_state_dict(states[2])
        with pytest.raises(RuntimeError, match="skip_bad=2"):
            list(second)
        third.load_state_dict(second.state_dict())
        assert len(list(third)) == len(plan) - 9 and third.skipped.keys() == dataset.bad
        assert third.meter.result().missing == 3 and "skipped" not in third.state_dict()

    @pytest.mark.parametrize("spec", ["packed:row_length=64", "bucket:fixed_shapes=true"])
    def test_the_shapes_are_found_though_the_shortest_and_the_longest_item_are_bad(self, spec):
        dataset = Damaged([LENGTHS.argmin(), LENGTHS.argmax()])
        loader = self.Loader(dataset, batching.create(spec, LENGTHS, budget=192), skip_bad=2)
        volume = sum(np.prod(batch[0].shape[:2]) for batch, _ in loader)
        assert loader.meter.result().padded == volume and loader.skipped.keys() == dataset.bad

    def test_an_item_that_fails_in_the_collate_function_is_found(self):
        def decode(items):
            if any(index == 13 for _, index in items):
                raise ValueError("no header")
            return self.pad_collate(items)

        options = {self.collating: decode}
        with pytest.raises(ValueError, match="item 13: no header"):
            list(self.Loader(ITEMS, sorted_sampler(), **options))
        loader = self.Loader(ITEMS, sorted_sampler(), skip_bad=1, **options)
        assert flat(map(held, loader)) == [index for index in EVERY if index != 13]

    @pytest.mark.parametrize("in_memory", [False, True])
    def test_a_collate_function_that_changes_its_items_sees_each_unchanged(self, in_memory):
        def collate(items):
            for item in items:
                item["tokens"].append(-1)
            return [item["tokens"] for item in items], [int(item.pop("label")) for item in items]

        def loader(**options):
            dataset = list(Labelled()) if in_memory else Labelled()
            return self.Loader(dataset, sorted_sampler(), **{self.collating: collate}, **options)

        skipping = loader(skip_bad=9)
        assert [row.count(-1) for rows, _ in skipping for row in rows] == [1] * (len(ITEMS) - 1)
        assert list(skipping.skipped) == [13]
        with pytest.raises(TypeError, match="item 13"):
            list(loader())

    def test_items_that_fail_to_load_and_to_collate_in_one_batch_are_told_apart(self):
        def decode(items):
            if any(index == batch[2] for _, index in items):
                raise ValueError("no header")
            return self.pad_collate(items)

        batch = sorted_sampler().plan()[3]
        options = {self.collating: decode, "skip_bad": 2}
        loader = self.Loader(Damaged(batch[:1]), sorted_sampler(), **options)
        assert [(held(each), loader.indices) for each in loader][3] == (batch[1::2], batch[1::2])
        assert f"item {batch[0]}: bad block" in str(loader.skipped[batch[0]])
        assert f"item {batch[2]}: no header" in str(loader.skipped[batch[2]])

    def test_a_bad_item_that_a_mix_repeats_counts_once_against_the_limit(self):
        sources = ["small"] * 3 + ["large"] * (len(ITEMS) - 3)
        mix = batching.Mix(sources, {"small": 1, "large": 1}, by="items")
        sampler = batching.RandomBatchSampler(LENGTHS, batch_size=4, using=[mix])
        drawn = flat(sampler.plan())
        assert drawn.count(0) > 1
        loader = self.Loader(Damaged([0]), sampler, skip_bad=1)
        assert flat(loader.indices for _ in loader) == [index for index in drawn if index]

    @pytest.mark.parametrize("batch_size", [2, 8])
    @pytest.mark.parametrize(
        ("odd", "cause"),
        [
            ((np.ones((9, 2, 2), "float32"), 37), r"shape \(9, 2, 2\)"),
            ((np.ones((9, 3), "float32"), 37), r"shape \(9, 3\)"),
            ((np.ones((9, 2), "float32"),), r"it is \(an array of shape \(9, 2\)\)"),
            (None, "is None"),
        ],
    )
    def test_an_item_unlike_the_others_is_named_or_left_out(self, batch_size, odd, cause):
        items = [*ITEMS[:37], odd, *ITEMS[38:]]
        sampler = batching.SortedBatchSampler(LENGTHS, batch_size=batch_size)
        with pytest.raises(ValueError, match=f"cannot load item 37: .*{cause}"):
            list(self.Loader(items, sampler))
        loader = self.Loader(items, sampler.replace(), skip_bad=1)
        assert flat(map(held, loader)) == [index for index in EVERY if index != 37]

    def test_no_item_is_blamed_for_a_batch_that_is_too_large(self):
        def collate(items):
            if sum(len(x) for x, _ in items) > 60:
                raise ValueError("too large")
            return self.pad_collate(items)

        loader = self.Loader(ITEMS, sorted_sampler(), skip_bad=9, **{self.collating: collate})
        with pytest.raises(ValueError, match="the batch of .*too large"):
            list(loader)
        assert not loader.skipped

    def test_a_batch_that_fails_only_as_a_whole_is_not_skipped(self):
        options = {self.collating: lambda items: np.stack([x for x, _ in items]), "skip_bad": 9}
        with pytest.raises(ValueError, match=r"the batch of item \d+, item"):
            list(self.Loader(ITEMS, sorted_sampler(), **options))

    def test_ranks_that_cannot_talk_stay_in_step_and_keep_their_planned_weights(self):
        sampler = sorted_sampler(rank=1, world_size=2)
        plan = sampler.plan()
        loader = self.Loader(Damaged([*plan[0], plan[3][0]]), sampler, skip_bad=9)
        found = [(loader.indices, loader.weight, len(held(batch))) for batch in loader]
        assert len(found) == len(plan) and found[0][:2] == ([], 0) and found[0][2]
        assert found[3][1] == pytest.approx((len(plan[3]) - 1) * 2 * len(plan) / len(ITEMS))
        assert loader.idle == 1

    @pytest.mark.parametrize("bad_batch", [0, 5, -1])
    def test_a_loop_that_would_count_a_repeat_again_is_stopped(self, bad_batch):
        sampler = sorted_sampler(rank=1, world_size=2)
        plan, seen = sampler.plan(), []
        loader = self.Loader(Damaged(plan[bad_batch]), sampler, skip_bad=9)
        with pytest.raises(RuntimeError, match=r"by loader\.weight"):
            for batch in loader:
                seen += held(batch)
        assert len(seen) == len(set(seen))

    def test_a_resume_within_a_step_keeps_the_weights_of_the_unbroken_run(self):
        dataset = Damaged(sorted_sampler(accumulate=3).plan()[0][1:])
        whole, resumed = (
            self.Loader(dataset, sorted_sampler(accumulate=3), skip_bad=5) for _ in range(2)
        )
        weights, states = zip(*((whole.weight, whole.state_dict()) for _ in whole), strict=True)
        resumed.load_state_dict(states[0])
        assert tuple(resumed.weight for _ in resumed) == weights[1:]
