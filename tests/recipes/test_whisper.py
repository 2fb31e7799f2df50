"""Whisper's frozen encoder as the recipes' features."""

import numpy as np
import pytest

from batching.recipes import Transcriber
from batching.recipes.config import Features
from batching.recipes.data.features import features_of
from tests.corpora.trees import librispeech_tree
from tests.recipes.support import SMALL_MODEL, results_of, run, settings
from tests.support import need

pytestmark = pytest.mark.slow
RATE = 16_000
WIDTH = 8


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """The folder of a small Whisper with random weights."""
    transformers = need("transformers")
    need("torch").manual_seed(0)
    options = {"d_model": WIDTH, "vocab_size": 9, "begin_suppress_tokens": None}
    for part in "encoder", "decoder":
        options |= {f"{part}_layers": 1, f"{part}_attention_heads": 1, f"{part}_ffn_dim": 8}
    options |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 1)
    folder = tmp_path_factory.mktemp("whisper")
    config = transformers.WhisperConfig(decoder_start_token_id=2, **options)
    transformers.WhisperModel(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return str(folder)


def noise(seconds):
    return np.random.RandomState(0).randn(round(seconds * RATE)).astype(np.float32) / 10


def test_thirty_seconds_give_the_stock_encoders_output(encoder):
    transformers = need("transformers")
    features_of(noise(1), Features(encoder=encoder))  # a shorter clip must leave no trace
    mels = transformers.WhisperFeatureExtractor()(
        noise(30), sampling_rate=RATE, return_tensors="pt"
    )
    stock = transformers.WhisperModel.from_pretrained(encoder).encoder(mels.input_features)
    found = features_of(noise(30), Features(encoder=encoder))
    np.testing.assert_allclose(found, stock.last_hidden_state[0].detach(), atol=1e-5)


@pytest.mark.parametrize(("seconds", "frames"), [(0.001, 2), (1.01, 51), (30.02, 1501)])
def test_any_length_has_fifty_frames_a_second(encoder, seconds, frames):
    assert features_of(noise(seconds), Features(encoder=encoder)).shape == (frames, WIDTH)


def test_options_of_the_log_mel_features_are_refused():
    with pytest.raises(ValueError, match="features.mels"):
        Features(mels=40, encoder="openai/whisper-tiny")


def test_the_recipe_trains_and_transcribes(encoder, tmp_path, capsys):
    librispeech_tree(tmp_path / "LibriSpeech", ["train-clean-5", "test-clean"])
    flags = ["librispeech-whisper", "--corpus", tmp_path, "--output", tmp_path / "out", "--beam", 0]
    flags += [*SMALL_MODEL, *settings("data.check_counts=false", "data.dev_speakers=1")]
    assert run(*flags, *settings(f"features.encoder={tmp_path}")) == 1
    assert "as a Whisper" in capsys.readouterr().err

    assert run(*flags, *settings(f"features.encoder={encoder}")) == 0
    assert encoder not in str(results_of(tmp_path / "out"))
    words = Transcriber(tmp_path / "out").transcribe(noise(2), RATE).words
    assert all(word.end <= 2.05 for word in words)
