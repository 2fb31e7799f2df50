"""The meter against a count of the tensors, for our collate functions and other libraries'."""

import logging
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import batching
from batching import Budget
from tests.core.cases import speech
from tests.support import need

torch = need("torch")
from batching.torch import BatchedStream, Loader, pack_collate, pad_collate  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*max_padding")]
SECONDS = np.round(speech(240), 2)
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


def run(loader, shape_of, rate=1, epochs=1):
    """Check the meter against the shapes; give the warnings, and the last pass's volume."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(epochs):
            shapes = [tuple(shape_of(batch)) for batch in loader]
            sizes, found = np.prod(shapes, axis=1), loader.meter.result()
            assert found.padded * rate == pytest.approx(sizes.sum())
            assert found.largest * rate == pytest.approx(sizes.max())
            assert found.shapes == len(set(shapes)) and "plan" not in str(found)
    return [str(each.message) for each in caught if "batch[" in str(each.message)], sizes.sum()


def ids_shape(batch):
    return batch["input_ids"].shape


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
unpadded = partial(auto, budget=Budget(600, padded=False))
rounded = partial(auto, budget=Budget(600, pad_to_multiple=16))
fixed = partial(batching.BucketBatchSampler, LENGTHS, budget=600, buckets=3, fixed_shapes=True)
packed = partial(batching.PackedBatchSampler, LENGTHS, budget=512, row_length=128)

# The items, the collator, the sampler, and what the one warning must say.
TEXT_CASES = {
    "padding": (TOKENS, padding(), auto, None),
    "causal": (
        TOKENS,
        transformers_collator("DataCollatorForLanguageModeling", mlm=False),
        auto,
        None,
    ),
    "long labels": (LABELLED, transformers_collator("DataCollatorForSeq2Seq"), auto, None),
    "flattening": (
        TOKENS,
        lambda _: need("transformers").DataCollatorWithFlattening(),
        unpadded,
        None,
    ),
    "rounded in both": (TOKENS, padding(pad_to_multiple_of=16), rounded, None),
    "text": (TEXTS, tokenising(padding=True), auto, None),
    "text, rounded": (TEXTS, tokenising(padding=True, pad_to_multiple_of=16), rounded, None),
    "text, cut": (TEXTS, tokenising(padding=True, truncation=True, max_length=64), auto, None),
    "sft": (TOKENS, sft(), auto, None),
    "sft, padding-free": (TOKENS, sft(padding_free=True), unpadded, None),
    "pairs, counted twice": (PAIRS, preference, partial(auto, 2 * LENGTHS), None),
    "pairs": (PAIRS, preference, auto, "2 times the length"),
    "max_length": (TOKENS, padding(padding="max_length", max_length=128), auto, "fixed width"),
    "text, max_length": (
        TEXTS,
        tokenising(padding="max_length", max_length=128),
        auto,
        "fixed width",
    ),
    "max_length, no budget": (
        TOKENS,
        padding(padding="max_length", max_length=128),
        partial(batching.AutoBatchSampler, LENGTHS, batch_size=8),
        "saves nothing",
    ),
    "rounded in the collator": (TOKENS, sft(pad_to_multiple_of=32), auto, "pad_to_multiple=32"),
    "rounded in the budget": (TOKENS, padding(), rounded, "pad_to_multiple_of=16"),
    "fixed shapes": (TOKENS, padding(), fixed, "sampler.shapes"),
    "packed, but padded": (TOKENS, sft(), packed, "pack_collate"),
    "special tokens": (TOKENS, padding(), partial(auto, LENGTHS - 2), "special tokens"),
}


@pytest.mark.parametrize("name", TEXT_CASES)
def test_the_collators_of_transformers_and_trl(name, tokenizer):
    items, collator, sampler, advice = TEXT_CASES[name]
    loader = Loader(items, sampler(), collate_fn=collator(tokenizer))
    tokens = []

    def counted_shape(batch):
        tokens.append(int(batch["input_ids"].count_nonzero()))
        return ids_shape(batch)

    messages, _ = run(loader, counted_shape, epochs=2)
    assert [advice in message for message in messages] == [True] * bool(advice)
    assert loader.meter.result().real == pytest.approx(sum(tokens) / 2)


@pytest.mark.parametrize(
    "name",
    ["flattening", "pairs", "max_length, no budget", "rounded in the collator", "special tokens"],
)
def test_other_ranks_tensors_follow_from_this_ranks(name, tokenizer):
    items, collator, sampler, _ = TEXT_CASES[name]
    ranks = [sampler().replace(rank=rank, world_size=2) for rank in range(2)]
    loaders = [Loader(items, each, collate_fn=collator(tokenizer)) for each in ranks]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        volume = sum(batch["input_ids"].numel() for loader in loaders for batch in loader)
    assert [loader.meter.result().padded for loader in loaders] == [volume, volume]


@pytest.mark.parametrize("kind", ["auto", "sorted", "stream"])
def test_items_that_are_padded_already(kind):
    masks = [(torch.arange(256) < length).long() for length in LENGTHS]
    items = [{"input_ids": 5 * mask, "attention_mask": mask} for mask in masks]
    if kind == "stream":
        loader = Loader(BatchedStream(items, lambda x: int(x["attention_mask"].sum()), budget=600))
    else:
        loader = Loader(items, batching.create(kind, LENGTHS, budget=600), num_workers=1)
    (message,), volume = run(loader, lambda batch: ids_shape(batch[0]))
    assert "['input_ids']" in message and "budget of 600" in message and "fixed width" in message
    assert loader.meter.result().padding == pytest.approx(1 - LENGTHS.sum() / volume)


def test_whispers_features_against_seconds():
    extractor = need("transformers").WhisperFeatureExtractor()
    features = extractor(np.zeros(8000), sampling_rate=16000, return_tensors="pt").input_features[0]
    items = [{"input_features": features, "labels": [1] * int(3 * s)} for s in SECONDS[:40]]
    loader = Loader(items, auto(SECONDS[:40], 30))
    (message,), _ = run(loader, lambda batch: batch[0]["input_features"].shape[::2], 100)
    assert "Whisper" in message and "batch_size" in message
    assert loader.meter.result().efficiency == pytest.approx(SECONDS[:40].mean() / 30)

    # The way forward raises no warning.
    by_labels = batching.AutoBatchSampler([len(item["labels"]) for item in items], batch_size=4)
    assert not run(Loader(items, by_labels), lambda batch: batch[0]["labels"].shape)[0]


@dataclass
class Fields:
    ids: list
    audio: tuple


def frames(seconds):
    return 1 + (round(16000 * seconds) - 400) // 160


def as_object(items):
    return Fields(list(range(len(items))), pad_collate(items))


def time_first(items):
    return torch.nn.utils.rnn.pad_sequence(items)


def loading(seconds):
    return pad_collate([torch.ones(2, frames(each)) for each in seconds], pad_axis=-1)[0]


SPEECH_CASES = {
    "padded": (pad_collate, lambda batch: batch[0].shape[:2]),
    "object": (as_object, lambda batch: batch.audio[0].shape[:2]),
    "time first": (time_first, lambda batch: batch.shape[1::-1]),
    "one row": (pack_collate, lambda batch: batch[0].shape[:2]),
    "rows": (partial(pack_collate, rows="auto", gap=1), lambda batch: batch[0].shape[:2]),
    "PackedSequence": (
        partial(torch.nn.utils.rnn.pack_sequence, enforce_sorted=False),
        lambda batch: (1, len(batch.data)),
    ),
    "loaded late": (loading, lambda batch: batch.shape[::2]),
}


@pytest.mark.parametrize("spec", ["auto", "sorted", "random"])
@pytest.mark.parametrize("name", SPEECH_CASES)
def test_seconds_against_frames(name, spec):
    collate, shape_of = SPEECH_CASES[name]
    items = SECONDS.tolist() if collate is loading else [torch.ones(frames(s), 3) for s in SECONDS]
    loader = Loader(items, batching.create(spec, SECONDS, budget=60), collate_fn=collate)
    messages, volume = run(loader, shape_of, 100)
    padding = 1 - sum(map(frames, SECONDS)) / volume
    # Without the items' own frames, the windows' edges count as data.
    slack = 0.005 if collate is loading else 1e-9
    assert not messages and loader.meter.result().padding == pytest.approx(padding, abs=slack)


@pytest.mark.parametrize("lengths_per_second", [1, 100])
def test_speed_perturbation_is_counted_and_raises_no_alarm(lengths_per_second):
    speeds = np.random.RandomState(0).choice([0.9, 1, 1.1], len(SECONDS))
    items = [torch.ones(frames(each), 2) for each in SECONDS / speeds]
    loader = Loader(items, auto(SECONDS * lengths_per_second, 60 * lengths_per_second))
    messages, volume = run(loader, lambda batch: batch[0].shape[:2], 100 / lengths_per_second)
    assert not messages
    assert loader.meter.result().padding == pytest.approx(1 - sum(map(len, items)) / volume)


@pytest.mark.parametrize(
    ("inputs", "rate"), [("samples", 8000), ("features", 100), ("joined", 100)]
)
def test_lhotses_batches(inputs, rate, tmp_path):
    lhotse, adapter = need("lhotse"), need("batching.lhotse")
    need("soundfile").write(tmp_path / "a.wav", np.zeros(8000 * 9), 8000)
    recording = lhotse.Recording.from_file(tmp_path / "a.wav")
    cuts = []
    for number, seconds in enumerate(np.round(SECONDS[:40] / 4, 2).tolist()):
        said = [lhotse.SupervisionSegment(str(number), "a", 0, seconds, text="a")]
        cuts.append(lhotse.MonoCut(str(number), 0, seconds, 0, said, recording=recording))
    fbank = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=8000, num_filters=8))
    data = lhotse.dataset
    dataset = data.K2SpeechRecognitionDataset(
        input_strategy=data.AudioSamples() if inputs == "samples" else data.OnTheFlyFeatures(fbank),
        cut_transforms=[data.CutConcatenate(gap=0.1)] if inputs == "joined" else None,
    )
    loader = adapter.Loader(dataset, adapter.CutSampler(cuts, "random", budget=15))
    messages, volume = run(loader, lambda batch: batch["inputs"].shape[:2], rate)
    real = rate * sum(cut.duration for cut in cuts)
    assert not messages and loader.meter.result().padding == pytest.approx(1 - real / volume)


def test_each_column_is_counted_and_has_its_own_budget():
    rows = np.c_[LENGTHS, LENGTHS[::-1]]
    items = [(torch.ones(source), torch.ones(target)) for source, target in rows]
    sampler = batching.RandomBatchSampler(rows, budget=(600, 600))
    loader = Loader(items, sampler, collate_fn=partial(pad_collate, pad_to_multiple=(1, 256)))
    with pytest.warns(UserWarning, match=r"batch\[0\]\[1\] has"):
        volume = sum(batch[1].numel() for batch, _ in loader)
    assert loader.meter.result().column_padding[1] == pytest.approx(1 - LENGTHS.sum() / volume)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("collate", [list, len, lambda items: torch.ones(len(items), 3)])
def test_without_the_sequences_the_figures_are_said_to_be_the_plans(collate, caplog):
    loader = Loader([torch.ones(80, n) for n in LENGTHS], auto(), collate_fn=collate)
    list(loader)
    with caplog.at_level(logging.WARNING):
        first, second = loader.meter.result(), loader.meter.result()
    assert first == second == batching.measure(LENGTHS, auto()) and "the plan's" in str(first)
    assert caplog.text.count("the plan's figures") == 1


def test_a_fixed_width_in_an_unknown_unit_is_not_taken_for_the_transcripts():
    items = [(torch.ones(1500, 4), torch.ones(int(13 * s) + n % 9)) for n, s in enumerate(SECONDS)]
    loader = Loader(items, auto(SECONDS, 60))
    with pytest.warns(UserWarning, match="1,500 wide.*the plan's figures"):
        list(loader)
    assert "the plan's" in str(loader.meter.result())


def test_only_shapes_are_read():
    items = [torch.ones(length, 2, device="meta") for length in LENGTHS]  # they have no values
    loader = Loader(items, auto(), collate_fn=partial(pad_collate, pad_to_multiple=64))
    assert len(run(loader, lambda batch: batch[0].shape[:2])[0]) == 1


def test_the_loaders_meter_cannot_be_upset():
    plain, upset = (Loader(TOKENS, auto()) for _ in range(2))
    for _ in range(2):
        list(plain), list(upset)
        plain.meter.result(), upset.meter.result()
        upset.meter.next_epoch()
        with pytest.warns(UserWarning, match="no effect"):
            upset.meter.update([3, 4])
    assert upset.meter.result() == plain.meter.result() and plain.meter.result().repeat_rate
