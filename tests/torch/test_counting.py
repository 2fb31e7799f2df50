"""The meter against a count of the tensors, for our collate functions and other libraries'."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import batching
from batching import Budget
from tests.core.cases import speech
from tests.support import need

torch = need("torch")
from torch.nn.functional import interpolate, pad  # noqa: E402
from torch.nn.utils.rnn import pack_sequence, pad_sequence  # noqa: E402

from batching.torch import BatchedStream, Loader, pack_collate, pad_collate  # noqa: E402

pytestmark = [pytest.mark.filterwarnings("ignore:.*max_padding")]
SECONDS = np.round(speech(240), 2)
FRAMES = 1 + (np.round(16000 * SECONDS).astype(int) - 400) // 160
UTTERANCES = [
    {"x": torch.ones(frames, 3), "y": torch.ones(frames // 7 + number % 3).long()}
    for number, frames in enumerate(FRAMES.tolist())
]
LENGTHS = np.random.RandomState(0).randint(5, 120, 240)
TOKENS = [{"input_ids": [2 + n % 7] * n} for n in LENGTHS.tolist()]
LABELLED = [item | {"labels": [3] * (1 + n % 150)} for n, item in enumerate(TOKENS)]
TEXTS = [" ".join(["w5"] * n) for n in LENGTHS]
PAIRS = [
    {"chosen_ids": item["input_ids"], "rejected_ids": item["input_ids"][: 1 + n % 50]}
    for n, item in enumerate(TOKENS)
]


def auto(lengths=LENGTHS, budget=600):
    return batching.AutoBatchSampler(lengths, budget=budget)


def count(loader, tensor_of):
    """One pass: each tensor's number of values, and how many values in all are data."""
    tensors = [tensor_of(batch) for batch in loader]
    sizes = np.array([tensor.numel() for tensor in tensors])
    return sizes, sum(int(tensor.count_nonzero()) for tensor in tensors)


def check_counted(loader, tensor_of, values_a_unit=None):
    sizes, data = count(loader, tensor_of)
    found = loader.meter.result()
    assert found.counted
    assert "plan" not in str(found)
    assert found.padding == pytest.approx(1 - data / sizes.sum(), abs=1e-9)
    assert found.largest / found.padded == pytest.approx(sizes.max() / sizes.sum())
    if values_a_unit:
        assert found.padded * values_a_unit == pytest.approx(sizes.sum())
        assert found.real * values_a_unit == pytest.approx(data)


# Collate functions for speech. Each gives a dict, whose "x" the model would read.


@dataclass
class Fields:
    ids: list
    x: torch.Tensor

    def __getitem__(self, name):
        return getattr(self, name)


def xs(items):
    return [item["x"] for item in items]


def padded(arrays):
    return pad_sequence(list(arrays), batch_first=True)


def widened(tensor, width):
    return pad(tensor, (0, 0, 0, width - tensor.shape[1]))


def rounded_up(tensor, multiple):
    return widened(tensor, -(-tensor.shape[1] // multiple) * multiple)


def only_x(make):
    return lambda items: {"x": make(xs(items))}


def with_labels(make):
    return lambda items: {"x": make(xs(items)), "y": padded(item["y"] for item in items)}


def in_rows(arrays):
    return pack_collate(arrays, rows="auto", gap=1)[0]


def padding_in_place(items):
    items[:] = [item | {"x": row} for item, row in zip(items, padded(xs(items)), strict=True)]
    return {"x": torch.stack(xs(items))}


def chunked(arrays):
    return [chunk for array in arrays for chunk in array.split(40)]


def short_ones(arrays):
    return [array for array in arrays if len(array) <= 700] or arrays


COUNTED = {
    "pad_collate": lambda items: pad_collate(items)[0],
    "pad_collate, rounded": lambda items: pad_collate(items, pad_to_multiple=32)[0],
    "pad_collate, left": lambda items: pad_collate(items, pad_side="left")[0],
    "pad_collate, time last": only_x(lambda a: pad_collate([x.T for x in a], pad_axis=-1)[0]),
    "pad_collate, transposed": only_x(lambda a: pad_collate(a)[0].transpose(1, 2)),
    "pad_collate, truncated": only_x(lambda a: pad_collate([x[:600] for x in a])[0]),
    "pad_collate, subsampled": only_x(lambda a: pad_collate([x[::4] for x in a])[0]),
    "one row": only_x(lambda a: pack_collate(a)[0]),
    "rows": only_x(in_rows),
    "pad_sequence": with_labels(padded),
    "pad_sequence, time first": with_labels(pad_sequence),
    "pad_sequence, sorted": with_labels(lambda a: padded(sorted(a, key=len))),
    "pad_sequence, rounded": with_labels(lambda a: rounded_up(padded(a), 64)),
    "pad_sequence, one width": with_labels(lambda a: widened(padded(a), 2100)),
    "pad_sequence, a channel": with_labels(lambda a: padded(a).transpose(1, 2)[:, None]),
    "an object": lambda items: Fields(list(range(len(items))), padded(xs(items))),
    "in place": padding_in_place,
    "concatenated": with_labels(torch.cat),
    "PackedSequence": only_x(lambda a: pack_sequence(a, enforce_sorted=False).data),
    "labels in rows": lambda items: {
        "x": padded(xs(items)),
        "y": in_rows([item["y"] for item in items]),
    },
}
NOT_COUNTED = {
    "chunks": with_labels(lambda a: padded(chunked(a))),
    "two views": with_labels(lambda a: padded(a + a)),
    "dropping": with_labels(lambda a: padded(short_ones(a))),
    "rows, then rounded": with_labels(lambda a: rounded_up(in_rows(a), 128)),
    "subsampled": with_labels(lambda a: padded(a)[:, ::2]),
    "upsampled": with_labels(lambda a: padded(a).repeat_interleave(2, dim=1)),
    "resized": with_labels(lambda a: interpolate(padded(a).transpose(1, 2), 300)),
    "truncated": with_labels(lambda a: padded(a)[:, :600]),
    "cropped to the shortest": with_labels(lambda a: padded(a)[:, : min(map(len, a))]),
    "with silence": with_labels(lambda a: padded(pad(x, (0, 0, 5, 5), value=1) for x in a)),
    "other features": with_labels(lambda a: padded(a).repeat(1, 1, 2)),
    "pooled": only_x(lambda a: torch.stack([x.mean(0) for x in a])),
    "labels alone": with_labels(list),
    "a list": only_x(list),
    "a number": only_x(len),
}
UNITS = {"frames": FRAMES, "seconds": SECONDS, "samples": np.round(16000 * SECONDS)}


def speech_loader(collate, unit, spec, **options):
    sampler = batching.create(spec, UNITS[unit], batch_size=12)
    return Loader(UTTERANCES, sampler, collate_fn=collate, **options)


@pytest.mark.parametrize("spec", ["sorted", "random"])
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("name", COUNTED)
def test_the_meter_equals_the_tensors(name, unit, spec):
    in_frames = unit == "frames" and name.split()[-1] not in ("truncated", "subsampled")
    loader = speech_loader(COUNTED[name], unit, spec)
    check_counted(loader, lambda batch: batch["x"], 3 if in_frames else None)


@pytest.mark.parametrize("spec", ["sorted", "random"])
@pytest.mark.parametrize("unit", ["frames", "seconds"])
@pytest.mark.parametrize("name", NOT_COUNTED)
def test_other_collators_get_the_plans_figures_marked_as_such(name, unit, spec, caplog):
    loader = speech_loader(NOT_COUNTED[name], unit, spec)
    planned = batching.measure(UNITS[unit], loader.sampler)
    list(loader)
    with caplog.at_level(logging.WARNING):
        found = loader.meter.result()
        loader.meter.result()
    assert not found.counted
    assert found == planned
    assert "the plan's figures" in str(found)
    assert caplog.text.count("measure=") == 1


@pytest.mark.parametrize("change", [lambda arrays: arrays + arrays, chunked, short_ones])
def test_items_that_are_repeated_or_dropped_before_pad_collate(change):
    collate = only_x(lambda arrays: pad_collate(change(arrays))[0])
    check_counted(speech_loader(collate, "frames", "sorted"), lambda batch: batch["x"], 3)
    in_seconds = speech_loader(collate, "seconds", "random")
    list(in_seconds)
    assert not in_seconds.meter.result().counted


@pytest.mark.parametrize("batch_size", [1, 2, 3])
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T, lambda x: x[:, 0]])
def test_small_batches_whose_axes_look_alike(batch_size, layout):
    items = [layout(torch.ones(frames, 3)) for frames in [1, 2, 3, 3, 3, 3, 4, 7, 9, 9, 2, 1]]
    axis = int(items[-3].shape[0] == 3)

    def collate(arrays):
        return padded(array.movedim(axis, 0) for array in arrays)

    seconds = [item.shape[axis] / 100 for item in items]
    sampler = batching.SortedBatchSampler(seconds, batch_size=batch_size)
    check_counted(Loader(items, sampler, collate_fn=collate), lambda batch: batch)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["chunks", "rows, then rounded"])
def test_measure_counts_any_collator(name, workers):
    def frames(batch):
        return batch["x"].shape[0] * batch["x"].shape[1]

    loader = speech_loader(
        NOT_COUNTED[name], "frames", "random", measure=frames, num_workers=workers
    )
    check_counted(loader, lambda batch: batch["x"], 3)


def test_measure_counts_a_stream():
    stream = BatchedStream(UTTERANCES, lambda item: len(item["x"]), batch_size=12)
    loader = Loader(stream, collate_fn=NOT_COUNTED["chunks"], measure=lambda b: b["x"].numel() / 3)
    check_counted(loader, lambda batch: batch["x"], 3)


@pytest.mark.parametrize("measure", [lambda batch: batch["z"], lambda _: np.nan, lambda _: None])
def test_a_faulty_measure_is_named_and_costs_no_item(measure):
    loader = speech_loader(
        COUNTED["pad_sequence"], "frames", "random", measure=measure, skip_bad=99
    )
    with pytest.raises(ValueError, match="measure must give"):
        next(iter(loader))
    assert not loader.skipped


def test_labels_are_not_counted_in_place_of_audio_that_the_collator_loads():
    items = [{"frames": len(item["x"]), "y": item["y"]} for item in UTTERANCES]

    def loading(join, items):
        audio = [torch.ones(item["frames"], 3) for item in items]
        return {"x": join(audio), "y": padded(item["y"] for item in items)}

    unseen = Loader(items, auto(SECONDS, 60), collate_fn=partial(loading, padded))
    list(unseen)
    assert not unseen.meter.result().counted
    ours = partial(loading, lambda audio: pad_collate(audio)[0])
    check_counted(Loader(items, auto(SECONDS, 60), collate_fn=ours), lambda batch: batch["x"])


def test_other_ranks_and_batches_before_a_resume_are_never_shown_as_counted():
    collate = COUNTED["pad_sequence, rounded"]
    sampler = batching.AutoBatchSampler(FRAMES, batch_size=12)
    on_two = Loader(UTTERANCES, sampler.replace(rank=0, world_size=2), collate_fn=collate)
    list(on_two)
    assert not on_two.meter.result().counted
    assert on_two.meter.result() == batching.measure(FRAMES, on_two.sampler.plan(0, all_ranks=True))

    first, resumed = (Loader(UTTERANCES, sampler.replace(), collate_fn=collate) for _ in range(2))
    for _ in zip(range(3), first, strict=False):
        resumed.load_state_dict(first.state_dict())
    list(resumed)
    assert not resumed.meter.result().counted
    check_counted(resumed, lambda batch: batch["x"], 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("collate", ["pad_collate", "pad_sequence", "one row"])
@pytest.mark.parametrize("unit", ["frames", "seconds"])
def test_speed_perturbation_is_counted_and_allowed(unit, collate):
    speeds = np.random.RandomState(0).choice([0.8, 1, 1.25], len(SECONDS))
    items = [{"x": torch.ones(int(frames), 3), "y": torch.ones(2)} for frames in FRAMES / speeds]
    budget = Budget(4.5 * UNITS[unit].max(), padded=collate != "one row")
    loader = Loader(items, auto(UNITS[unit], budget), collate_fn=COUNTED[collate])
    check_counted(loader, lambda batch: batch["x"])


def test_each_column_is_counted():
    rows = np.c_[SECONDS, [len(item["y"]) for item in UTTERANCES]]
    collate = partial(pad_collate, pad_to_multiple={"y": 16})
    loader = Loader(UTTERANCES, batching.RandomBatchSampler(rows, batch_size=8), collate_fn=collate)
    sizes, data = count(loader, lambda batch: batch[0]["y"])
    assert loader.meter.result().column_padding[1] == pytest.approx(1 - data / sizes.sum())
    check_counted(loader, lambda batch: batch[0]["x"])


@pytest.mark.parametrize(
    "sampler",
    [
        batching.BucketBatchSampler(SECONDS, budget=60, buckets=3, fixed_shapes=True),
        batching.BucketBatchSampler(FRAMES, budget=6000, buckets=3, fixed_shapes=True),
        batching.PackedBatchSampler(FRAMES, budget=6600, row_length=2200),
        batching.AutoBatchSampler(SECONDS, budget=Budget(60, pad_to_multiple=0.32)),
    ],
    ids=["fixed shapes, seconds", "fixed shapes", "packed", "rounded"],
)
def test_the_loaders_own_collate_function(sampler):
    check_counted(Loader(xs(UTTERANCES), sampler), lambda batch: batch[0])


def test_only_shapes_are_read():
    items = [torch.ones(length, 2, device="meta") for length in LENGTHS]  # they have no values
    loader = Loader(items, auto(), collate_fn=padded)
    volume = sum(batch.numel() for batch in loader)
    assert loader.meter.result().padded == volume / 2


# The collators of Transformers and TRL


@pytest.fixture(scope="module")
def tokenizer():
    tokenizers = need("tokenizers")
    vocabulary = {f"w{n}": n for n in range(16)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w1"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return need("transformers").PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0")


def transformers_collator(name, **options):
    return lambda tokenizer: getattr(need("transformers"), name)(tokenizer, **options)


def trl_collator(module, name, **options):
    return lambda _: getattr(need(f"trl.trainer.{module}"), name)(pad_token_id=0, **options)


def tokenising(**options):
    return lambda tokenizer: partial(tokenizer, return_tensors="pt", **options)


padding = partial(transformers_collator, "DataCollatorWithPadding")
preference = trl_collator("reward_trainer", "DataCollatorForPreference")
sft = partial(trl_collator, "sft_trainer", "DataCollatorForLanguageModeling")

TEXT_COLLATORS = {
    "padding": (TOKENS, padding()),
    "causal": (TOKENS, transformers_collator("DataCollatorForLanguageModeling", mlm=False)),
    "long labels": (LABELLED, transformers_collator("DataCollatorForSeq2Seq")),
    "flattening": (TOKENS, lambda _: need("transformers").DataCollatorWithFlattening()),
    "rounded": (TOKENS, padding(pad_to_multiple_of=16)),
    "max_length": (TOKENS, padding(padding="max_length", max_length=128)),
    "text": (TEXTS, tokenising(padding=True)),
    "text, rounded": (TEXTS, tokenising(padding=True, pad_to_multiple_of=16)),
    "text, cut": (TEXTS, tokenising(padding=True, truncation=True, max_length=64)),
    "text, max_length": (TEXTS, tokenising(padding="max_length", max_length=128)),
    "sft": (TOKENS, sft()),
    "sft, padding-free": (TOKENS, sft(padding_free=True)),
    "pairs": (PAIRS, preference),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TEXT_COLLATORS)
def test_the_collators_of_transformers_and_trl(name, tokenizer):
    items, collator = TEXT_COLLATORS[name]
    sampler = batching.AutoBatchSampler(LENGTHS, batch_size=8)
    loader = Loader(items, sampler, collate_fn=collator(tokenizer))
    for _ in range(2):
        check_counted(loader, lambda batch: batch["input_ids"], 1)


# Lhotse's datasets


@pytest.fixture(scope="module")
def cuts(tmp_path_factory):
    lhotse = need("lhotse")
    path = tmp_path_factory.mktemp("audio") / "a.wav"
    need("soundfile").write(path, np.full(8000 * 9, 0.5), 8000)
    recording = lhotse.Recording.from_file(path)
    cuts = []
    for number, seconds in enumerate(np.round(SECONDS[:40] / 4, 2).tolist()):
        said = [lhotse.SupervisionSegment(str(number), "a", 0, seconds, text="a")]
        cuts.append(lhotse.MonoCut(str(number), 0, seconds, 0, said, recording=recording))
    return cuts


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "joined", "partly transcribed", "unsupervised"])
def test_lhotses_datasets(name, cuts):
    data, adapter = need("lhotse.dataset"), need("batching.lhotse")
    transforms = [data.CutConcatenate(gap=0.1)] if name == "joined" else None
    dataset = data.K2SpeechRecognitionDataset(False, transforms, None, data.AudioSamples())
    key = "inputs"
    if name == "unsupervised":
        dataset, key = data.UnsupervisedWaveformDataset(), "audio"
    if name == "partly transcribed":
        cuts = [cut.map_supervisions(lambda said: said.trim(said.duration / 2)) for cut in cuts]
    loader = adapter.Loader(dataset, adapter.CutSampler(cuts, "random", budget=15))
    check_counted(loader, lambda batch: batch[key], 8000)


@pytest.mark.slow
def test_lhotses_features_of_perturbed_cuts(cuts):
    lhotse, adapter = need("lhotse"), need("batching.lhotse")
    fbank = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=8000, num_filters=8))
    dataset = lhotse.dataset.K2SpeechRecognitionDataset(
        cut_transforms=[lhotse.dataset.PerturbSpeed([0.9, 1.1], 0.5)],
        input_strategy=lhotse.dataset.OnTheFlyFeatures(fbank),
    )
    loader = adapter.Loader(dataset, adapter.CutSampler(cuts, "random", budget=15))
    check_counted(loader, lambda batch: batch["inputs"] != np.float32(lhotse.utils.LOG_EPSILON))


# Tensors over the budget


def largest_before_the_error(loader, tensor_of, message):
    sizes = [0]
    with pytest.raises(ValueError, match=message):
        for batch in loader:
            sizes.append(tensor_of(batch).numel())
    return max(sizes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sampler", "advice"),
    [
        ("pairs", auto, "2 times the length"),
        ("max_length", auto, "longest item"),
        ("text, max_length", auto, "longest item"),
        ("rounded", auto, "pad_to_multiple="),
        (
            "sft",
            partial(batching.RandomBatchSampler, LENGTHS, budget=Budget(600, padded=False)),
            "pack_collate",
        ),
        (
            "sft",
            partial(batching.PackedBatchSampler, LENGTHS, budget=512, row_length=128),
            "pack_collate",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*under a budget")
def test_a_batch_far_over_the_budget_never_reaches_the_loop(name, sampler, advice, tokenizer):
    items, collator = TEXT_COLLATORS[name]
    loader = Loader(items, sampler(), collate_fn=collator(tokenizer))
    assert largest_before_the_error(loader, lambda batch: batch["input_ids"], advice) <= 1.3 * 600


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "lengths", "budget"),
    [
        ("pairs", 2 * LENGTHS, 600),
        ("rounded", LENGTHS, Budget(600, pad_to_multiple=16)),
        ("flattening", LENGTHS, Budget(600, padded=False)),
        ("text", [len(text) for text in TEXTS], 1800),
    ],
)
def test_following_the_advice_keeps_the_budget(name, lengths, budget, tokenizer):
    items, collator = TEXT_COLLATORS[name]
    loader = Loader(items, auto(lengths, budget), collate_fn=collator(tokenizer))
    sizes, _ = count(loader, lambda batch: batch["input_ids"])
    assert sizes.max() <= 610


def test_a_state_saved_on_that_error_has_the_batch_ahead():
    loader = Loader(TOKENS, auto(), collate_fn=partial(pad_collate, pad_to_multiple=512))
    with pytest.raises(ValueError, match="under a budget of 600"):
        list(loader)
    resumed = Loader(TOKENS, auto())
    resumed.load_state_dict(loader.state_dict())
    assert sum(len(batch["input_ids"]) for batch, _ in resumed) == len(TOKENS)


def test_a_slight_excess_gets_one_warning():
    sampler = batching.SortedBatchSampler(FRAMES, budget=6000)
    with pytest.warns(UserWarning, match="under a budget of 6,000") as caught:
        list(Loader(UTTERANCES, sampler, collate_fn=partial(pad_collate, pad_to_multiple=16)))
    assert len(caught) == 1


@pytest.mark.parametrize("kind", ["auto", "sorted", "stream"])
def test_items_that_are_padded_already(kind):
    masks = [(torch.arange(256) < length).long() for length in LENGTHS]
    items = [{"input_ids": 5 * mask, "attention_mask": mask} for mask in masks]

    def loader(**limit):
        if kind == "stream":
            return Loader(BatchedStream(items, lambda x: int(x["attention_mask"].sum()), **limit))
        return Loader(items, batching.create(kind, LENGTHS, **limit))

    with pytest.raises(ValueError, match="input_ids.*budget of 600"):
        next(iter(loader(budget=600)))
    check_counted(loader(batch_size=8), lambda batch: batch[0]["input_ids"], 1)


def test_a_fixed_width_in_an_unknown_unit_is_not_taken_for_the_transcripts():
    items = [(torch.ones(1500, 4), item["y"]) for item in UTTERANCES]
    loader = Loader(items, auto(SECONDS, 60))
    with pytest.warns(UserWarning, match="all have 6,000 values"):
        list(loader)
    assert not loader.meter.result().counted


@pytest.mark.parametrize("stream", [False, True])
def test_an_unpadded_budget_refuses_the_collate_function_that_pads(stream):
    budget = Budget(600, padded=False)
    with pytest.raises(ValueError, match="pack_collate"):
        if stream:
            Loader(BatchedStream(TOKENS, lambda item: len(item["input_ids"]), budget=budget))
        else:
            Loader(TOKENS, auto(budget=budget))


def test_a_model_that_skips_the_padding_says_so_with_measure():
    sampler = batching.RandomBatchSampler(LENGTHS, budget=Budget(600, padded=False))
    loader = Loader(
        TOKENS, sampler, collate_fn=pad_collate, measure=lambda batch: batch[1]["input_ids"].sum()
    )
    list(loader)
    assert loader.meter.result().padded == pytest.approx(LENGTHS.sum())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("spec", ["auto", "sorted", "alternated"])
def test_a_dataset_that_was_shuffled_after_its_lengths_were_taken(spec, seed):
    shuffled = [UTTERANCES[n] for n in np.random.RandomState(seed).permutation(len(UTTERANCES))]
    loader = Loader(shuffled, batching.create(spec, SECONDS, budget=60, seed=seed))
    largest = largest_before_the_error(loader, lambda batch: batch[0]["x"], "shuffled")
    assert largest <= 1.3 * 6000 * 3


@pytest.mark.filterwarnings("error")
def test_lengths_that_are_the_sum_of_two_fields_are_not_taken_for_anothers():
    sizes = np.random.RandomState(0).randint(5, 200, (400, 2))
    items = [(torch.ones(prompt), torch.ones(answer)) for prompt, answer in sizes]
    assert sum(len(batch[0]) for batch, _ in Loader(items, auto(sizes.sum(axis=1), 4000))) == 400


# Padding of labels


def test_padded_labels_do_not_count_in_pytorchs_losses():
    items = [{"input_ids": [5] * n, "labels": [1] * n} for n in (3, 1)]
    logits = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    alone = torch.cat([logits[0].T, logits[1, :, :1].T])
    wanted = torch.nn.functional.cross_entropy(alone, torch.ones(4).long())
    for options in {}, {"pad_value": {"input_ids": 7}}:
        labels = pad_collate(items, **options)[0]["labels"]
        assert torch.nn.functional.cross_entropy(logits, labels) == pytest.approx(wanted)
    assert pad_collate(items, pad_value=0)[0]["labels"][1].tolist() == [1, 0, 0]
    assert pad_collate([{"labels": [0.5]}, {"labels": []}])[0]["labels"].tolist() == [[0.5], [0]]


def test_an_item_cost_is_counted_on_the_tensors():
    rows = np.c_[FRAMES, [len(item["y"]) for item in UTTERANCES]]
    sampler = batching.RandomBatchSampler(rows, budget=Budget(3e6, item_cost=np.multiply))
    loader = Loader(UTTERANCES, sampler)
    lattices = [batch["x"].shape[1] * batch["y"].numel() for batch, _ in loader]
    assert loader.meter.result().counted
    assert loader.meter.result().largest == max(lattices)
    with pytest.raises(ValueError, match="under a budget of 3,000,000"):
        list(
            Loader(
                UTTERANCES, sampler, collate_fn=partial(pad_collate, pad_to_multiple={"x": 4096})
            )
        )
