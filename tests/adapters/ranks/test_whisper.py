"""What the guide says of Whisper."""

import math

import numpy as np
import pytest

from tests.adapters.model import everyone, torch
from tests.adapters.ranks.transformers.tasks import (
    TOKENS,
    VOCABULARY,
    arguments,
    pad_collate,
    transformers,
    weights_of,
)
from tests.adapters.support import WORLD, Seen, example, flat

BANDS = 4
FRAMES = 6  # they stand for the 3,000 of 30 s
RATE = 16000


def new_model():
    torch.manual_seed(0)
    options = {"d_model": 8, "num_mel_bins": BANDS, "max_source_positions": FRAMES // 2}
    for part in "encoder", "decoder":
        options |= {f"{part}_layers": 1, f"{part}_attention_heads": 1, f"{part}_ffn_dim": 8}
    options |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], VOCABULARY - 1)
    options |= {"decoder_start_token_id": VOCABULARY - 2, "begin_suppress_tokens": None}
    config = transformers.WhisperConfig(vocab_size=VOCABULARY, **options)
    return transformers.WhisperForConditionalGeneration(config).double()


def collator(items):
    return pad_collate(items, pad_value={"labels": -100})[0]


@pytest.mark.filterwarnings("error::UserWarning", "ignore:max_padding")
def test_the_guides_example_takes_the_gradient_of_all_labels(folder):
    features = np.random.RandomState(0).randn(len(TOKENS), BANDS, FRAMES)
    dataset = [
        {"input_features": each, "labels": labels}
        for each, labels in zip(features, TOKENS, strict=True)
    ]
    batches = math.ceil(len(dataset) / 16 / WORLD)
    options = {"num_train_epochs": 1, "learning_rate": 1, "max_grad_norm": 0}
    args = arguments(folder, gradient_accumulation_steps=batches, **options)
    model, seen = new_model(), Seen()
    model.register_forward_pre_hook(lambda _, __, x: seen.note(x["labels"][:, 0]), with_kwargs=True)
    example("toolkits.md", "Whisper", model=model, args=args, collator=collator, dataset=dataset)
    assert len(seen) == batches
    assert flat(everyone(flat(seen))) == list(range(len(dataset)))

    at_once = new_model()
    at_once(**collator(dataset)).loss.backward()
    torch.optim.SGD(at_once.parameters(), lr=1).step()
    torch.testing.assert_close(weights_of(model), weights_of(at_once))


def test_the_input_has_one_length():
    clips = [np.zeros(seconds * RATE) for seconds in (1, 31)]
    features = transformers.WhisperFeatureExtractor()(clips, sampling_rate=RATE).input_features
    assert [each.shape[-1] for each in features] == [3000, 3000]
    with pytest.raises(ValueError, match=f"to be of length {FRAMES}"):
        new_model().model.encoder(torch.zeros(1, BANDS, FRAMES - 2, dtype=torch.float64))
