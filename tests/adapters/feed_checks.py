"""What the loaders of PyTorch and MXNet must both do. A subclass gives `Loader` and `collating`."""

import warnings
from functools import partial
from itertools import islice, pairwise, product

import numpy as np
import pytest

import batching
from batching import Budget
from batching.core.checks import as_array
from tests.core.cases import speech
from tests.support import real_lengths

FRAMES = np.ceil(speech(400) * 10).astype(int)


def arrays(sizes, *shape):
    return [np.ones((int(size), *shape), "float32") for size in sizes]


def only_rows(pack_collate, items):
    """A user's collate function, which does not pass the packing on."""
    return pack_collate(items, rows="auto", gap=1)[0]


class FeedChecks:
    Loader = pack_collate = unpack = learn_mean = draw = None
    collating = ""  # the name of the option that takes a collate function

    def caught(self, dataset, sampler, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            loader = self.Loader(dataset, sampler, **options)
            for _ in range(2):
                list(loader)
        return [str(each.message) for each in caught if "lengths" in str(each.message)]

    @pytest.mark.parametrize("workers", [0, 1])
    @pytest.mark.parametrize(
        "budget", [900, Budget(900, 32), Budget(900, quadratic=99), Budget(2000, 8, 99)]
    )
    def test_the_meter_gives_the_size_of_the_tensors(self, budget, workers):
        items = [{"x": x, "y": x[:3], "speaker": np.ones(5)} for x in arrays(FRAMES)]
        sampler = batching.BucketBatchSampler(FRAMES, budget=budget)
        loader = self.Loader(items, sampler, num_workers=workers)
        batches = [batch for batch, _ in loader]
        sizes = [np.prod(batch["x"].shape) for batch in batches]
        assert (loader.meter.result().padded, loader.meter.result().largest) == (
            sum(sizes),
            max(sizes),
        )
        assert {batch["speaker"].shape[1] for batch in batches} == {5}

    @pytest.mark.parametrize("multiple", [None, 8])
    def test_the_meter_gives_the_size_of_unpadded_tensors(self, multiple):
        def joined(items):
            return np.concatenate([np.pad(x, (0, -len(x) % (multiple or 1))) for x in items])

        sampler = batching.RandomBatchSampler(FRAMES, budget=Budget(900, multiple, padded=False))
        loader = self.Loader(arrays(FRAMES), sampler, **{self.collating: joined})
        assert sum(map(len, loader)) == loader.meter.result().padded

    @pytest.mark.parametrize(("workers", "per_unit"), [(0, 1), (1, 1), (0, 100)])
    def test_the_meter_counts_the_rows_that_items_are_dealt_into(self, workers, per_unit):
        sampler = batching.RandomBatchSampler(FRAMES / per_unit, batch_size=16)
        collate = partial(only_rows, self.pack_collate)
        loader = self.Loader(
            arrays(FRAMES), sampler, num_workers=workers, **{self.collating: collate}
        )
        for _ in range(2):
            shapes = [rows.shape for rows in loader]
            sizes, found = np.prod(shapes, axis=1), loader.meter.result()
            assert found.padded * per_unit == pytest.approx(sizes.sum())
            assert found.largest * per_unit == pytest.approx(sizes.max())
            assert found.padding == pytest.approx(1 - FRAMES.sum() / sizes.sum())
            assert found.padding < 0.2 and found.shapes == len(set(shapes))

    def test_measure_gives_the_meter_a_batchs_size(self):
        sampler = batching.RandomBatchSampler(FRAMES, batch_size=8)
        loader = self.Loader(arrays(FRAMES), sampler, measure=lambda _: 5000)
        list(loader)
        assert loader.meter.result().counted
        assert loader.meter.result().padded == pytest.approx(5000 * len(loader))

    @pytest.mark.parametrize("rows", ["auto", 3])
    @pytest.mark.parametrize(("gap", "multiple"), [(0, 1), (1, 1), (4, 4), (1, 4)])
    def test_any_batch_is_dealt_into_rows_and_keeps_its_order(self, rows, gap, multiple):
        random = np.random.RandomState(0)
        for count, longest in product((1, 2, 7, 40), (1, 4, 60)):
            lengths = random.randint(0, longest, count)
            items = [{"x": random.rand(n, 2) + 1, "id": i} for i, n in enumerate(lengths)]
            batch, packing = self.pack_collate(items, rows=rows, gap=gap, pad_to_multiple=multiple)
            values, starts = as_array("x", batch["x"]), as_array("starts", packing["starts"])
            assert as_array("id", batch["id"]).tolist() == list(range(count))
            for item, part in zip(items, self.unpack(values, packing), strict=True):
                assert np.array_equal(part, item["x"])
            assert np.count_nonzero(values) == 2 * lengths.sum()

            height, width, _ = values.shape
            assert not width % multiple and not (starts % multiple).any()
            placed = sorted((s, n) for s, n in zip(starts, lengths, strict=True) if n)
            for (start, length), (following, _) in pairwise(placed):
                assert following >= start + length + gap or following // width > start // width
            padded_width = max(1, -(-lengths.max() // multiple)) * multiple
            assert height * width <= count * padded_width if rows == "auto" else height == rows

    def test_items_of_like_length_keep_a_row_each(self):
        batch, _ = self.pack_collate(arrays([50, 48, 49, 50]), rows="auto", gap=1)
        assert batch.shape == (4, 50)

    @pytest.mark.parametrize(
        ("options", "cause"),
        [({"rows": "all"}, "or 'auto'"), ({"rows": "auto", "row_length": 9}, "leave out row_l")],
    )
    def test_rows_that_make_no_sense_are_refused(self, options, cause):
        with pytest.raises(ValueError, match=cause):
            self.pack_collate(arrays([3, 4]), **options)

    def test_seconds_are_rounded_in_samples_and_each_column_by_itself(self):
        rows = np.c_[FRAMES / 100, FRAMES[::-1]]
        sampler = batching.RandomBatchSampler(rows, budget=(Budget(9, 0.08), Budget(900, 16)))
        loader = self.Loader(
            list(zip(arrays(FRAMES * 160), arrays(FRAMES[::-1]), strict=True)), sampler
        )
        shapes = np.array([[*audio.shape, text.shape[1]] for (audio, text), _ in loader])
        assert not (shapes[:, 1:] % [1280, 16]).any()
        assert shapes[:, 0] @ shapes[:, 1] / 16000 == pytest.approx(loader.meter.result().padded)

    @pytest.mark.parametrize("spec", ["auto:max_padding=0.2", "random", "sorted", "alternated"])
    @pytest.mark.parametrize("change", ["shuffled", "one filtered out"])
    def test_another_datasets_lengths_are_noticed_once(self, spec, change):
        items = arrays(
            np.roll(FRAMES, -1) if "filter" in change else FRAMES[FRAMES[::-1].argsort()], 2
        )
        (message,) = self.caught(items, batching.create(spec, FRAMES / 100, batch_size=8))
        assert "shuffled, sorted or filtered" in message

    @pytest.mark.parametrize("spec", ["auto:max_padding=0.2", "random", "sorted"])
    @pytest.mark.parametrize(
        "item",
        [
            lambda n, random: np.ones(int(160 * n / random.uniform(0.8, 1.25))),
            lambda n, random: np.ones(int(160 * n / random.choice([0.9, 1, 1.1]))),
            lambda n, random: {"ids": [1] * min(n + 2, 64), "text": "a" * random.randint(99)},
            lambda n, random: (np.ones((2, n)), np.ones(random.randint(1, 30))),
            lambda n, random: (np.ones((8, 300)), np.ones(random.randint(1, 99))),
        ],
    )
    def test_the_right_lengths_raise_no_alarm(self, spec, item):
        random = np.random.RandomState(0)
        items, sampler = (
            [item(n, random) for n in FRAMES],
            batching.create(spec, FRAMES / 100, batch_size=8),
        )
        assert self.caught(items, sampler, **{self.collating: len}) == []

    @pytest.mark.parametrize("counts", [None, FRAMES])
    @pytest.mark.parametrize("spec", ["steps:step_size=40", "alternated"])
    def test_every_item_weighs_the_same_also_after_a_resume(self, spec, counts):
        each = np.ones(400) if counts is None else counts
        options = {"budget": 900, "world_size": 2, "accumulate": 3}
        samplers = [batching.create(spec, FRAMES, rank=rank, **options) for rank in range(2)]
        loaders = [self.Loader(arrays(FRAMES), sampler, counts=counts) for sampler in samplers]
        with pytest.raises(RuntimeError, match="has given none"):
            _ = loaders[0].weight
        weights, steps = np.zeros(400), 0
        for stop in 4, None:
            for _ in islice(zip(*loaders, strict=True), stop):
                for loader in loaders:
                    weights[loader.indices] += loader.weight / each[loader.indices].sum() / 2
                steps += loader.ends_step
            for loader in loaders:
                loader.load_state_dict(loader.state_dict())
        assert steps == len(samplers[0]) // 3
        assert weights == pytest.approx(np.full(400, steps / each.sum()))

    def test_after_a_resume_on_other_ranks_items_weigh_what_they_do_in_a_whole_epoch(self):
        before = batching.SortedBatchSampler(FRAMES, budget=900, world_size=2)
        before.seek(0, len(before) // 2)  # only long items are left
        loader = self.Loader(arrays(FRAMES), batching.SortedBatchSampler(FRAMES, budget=900))
        loader.load_state_dict(before.state_dict())
        weights = [loader.weight / len(loader.indices) for _ in loader]
        assert weights == pytest.approx([len(loader) / 400] * len(weights))

    @pytest.mark.parametrize("workers", [0, 1])
    def test_a_look_at_the_first_batch_moves_nothing(self, workers):
        sampler = batching.RandomBatchSampler(FRAMES, batch_size=64)
        loader = self.Loader(arrays(FRAMES), sampler, num_workers=workers)
        for done in 0, 3:
            sampler.seek(0, done)
            before = loader.state_dict()
            next(iter(loader))
            assert loader.state_dict() == before
            assert [loader.indices for _ in loader] == sampler.plan(0)[done:]
        sampler.seek(0, len(sampler) - 1)
        next(iter(loader))  # the epoch's last batch
        assert loader.epoch == 1

    def test_augmentation_in_workers_goes_on_after_a_resume_as_in_the_unbroken_run(self):
        def new_loader():
            sampler = batching.SortedBatchSampler(FRAMES[:20], batch_size=4)
            options = {self.collating: self.draw, "num_workers": 1}
            return self.Loader(range(20), sampler, **options)

        whole, resumed = new_loader(), new_loader()
        steps = [(list(draws), whole.state_dict()) for _ in range(2) for draws in whole]
        draws = [draws for draws, _ in steps]
        resumed.load_state_dict(steps[2][1])
        assert [list(each) for _ in range(2) for each in resumed] == draws[3:]
        assert len(set(np.ravel(draws))) == np.size(draws)

    @pytest.mark.parametrize("accumulate", [1, 4])
    def test_a_model_learns_the_mean_length_of_ami_under_a_budget(self, accumulate):
        lengths = np.array(real_lengths("ami"))[::8]
        sampler = batching.AutoBatchSampler(lengths, budget=200, accumulate=accumulate)
        loader = self.Loader(lengths, sampler, **{self.collating: np.array})
        mean = self.learn_mean(loader, epochs=3)
        assert mean == pytest.approx(lengths.mean(), rel=0.02)

    @pytest.mark.parametrize(("unit", "gap", "workers"), [(1, 0, 0), (1, 3, 1), (4, 2, 0)])
    def test_packed_rows_have_one_shape_and_come_apart_again(self, unit, gap, workers):
        items = [
            {"text": [7] * (n % 3 + 1), "x": x * (n + 1), "n": n}
            for n, x in enumerate(arrays(FRAMES, 2))
        ]
        sampler = batching.PackedBatchSampler(FRAMES / unit, 768 / unit, 256 / unit, gap=gap / unit)
        loader = self.Loader(items, sampler, num_workers=workers)
        for batch, packing in loader:
            assert batch["x"].shape == (3, 256, 2) and len(batch["text"]) == len(loader.indices)
            x, ids, positions, edges = (
                as_array("", each)
                for each in (
                    batch["x"],
                    *(packing[k] for k in ("segment_ids", "positions", "cu_seqlens")),
                )
            )
            for number, (index, part) in enumerate(
                zip(loader.indices, self.unpack(batch["x"], packing), strict=True), 1
            ):
                assert np.array_equal(as_array("", part), items[index]["x"])
                assert np.array_equal(x[ids == number], items[index]["x"])
                assert positions[ids == number].tolist() == list(range(FRAMES[index]))
            assert not x[ids == 0].any() and edges[-1] == 768
            assert all(len(set(part)) == 1 for part in np.split(ids.ravel(), edges[1:-1]))
        assert loader.meter.result().padded * unit == 768 * len(loader)

    def test_packing_without_rows_gives_what_an_unpadded_budget_prices(self):
        sampler = batching.RandomBatchSampler(FRAMES, budget=Budget(900, padded=False))
        loader = self.Loader(arrays(FRAMES), sampler, **{self.collating: self.pack_collate})
        assert sum(np.prod(batch.shape) for batch, _ in loader) == loader.meter.result().padded

    def test_too_many_rows_are_refused(self):
        with pytest.raises(ValueError, match="need 2 rows of 4 steps, and there are 1"):
            self.pack_collate(arrays([3, 2]), row_length=4, rows=1)

    @pytest.mark.parametrize("unit", [1, 100])
    def test_fixed_shapes_are_filled_with_empty_rows(self, unit):
        items = [(x, 1, "text") for x in arrays(FRAMES, 2)]
        sampler = batching.BucketBatchSampler(
            FRAMES / unit, budget=900 / unit, buckets=4, fixed_shapes=True
        )
        loader, shapes = self.Loader(items, sampler), []
        for (x, label, _), (lengths, _, _) in loader:
            filling = [0] * (len(x) - len(loader.indices))
            assert as_array("", lengths).tolist() == [*FRAMES[loader.indices], *filling]
            assert as_array("", label).sum() == len(loader.indices)
            shapes.append(tuple(x.shape[:2]))
        assert len(set(shapes)) == loader.meter.result().shapes == 4
        if unit == 1:
            assert set(shapes) == set(sampler.shapes)
            assert np.prod(shapes, axis=1).sum() == loader.meter.result().padded
