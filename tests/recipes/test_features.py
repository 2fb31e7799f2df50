import pickle

import numpy as np
import pytest
import soundfile

from batching.recipes.catalogue import RECIPES
from batching.recipes.config import Features
from batching.recipes.corpora.digits import Digits
from batching.recipes.corpora.source import Utterances
from batching.recipes.data import store
from batching.recipes.data.augment import spec_masks
from batching.recipes.data.features import log_mel, read_audio
from batching.recipes.data.inputs import Frontend, Inputs
from batching.recipes.data.speed import at_speeds
from batching.recipes.data.store import FeatureStore, compute_features, write_store
from tests.corpora.trees import write_audio


def test_a_tone_lands_in_its_mel_band_at_any_level():
    import librosa

    time = np.arange(16000) / 16000
    samples = np.random.RandomState(0).normal(0, 0.01, 16000)
    samples += np.sin(2 * np.pi * 1000 * time) * (time > 0.5)
    features = log_mel(samples, Features())
    assert features.shape == (98, 80)
    filters = librosa.filters.mel(sr=16000, n_fft=512, n_mels=80)
    assert features[60:].mean(axis=0).argmax() == filters[:, 512 * 1000 // 16000].argmax()
    np.testing.assert_allclose(log_mel(10 * samples, Features()), features, atol=0.01)


@pytest.mark.parametrize("samples", [0, 1, 399, 4000])
def test_silence_of_any_length_has_finite_features(samples):
    features = log_mel(np.zeros(samples, "float32"), Features())
    assert len(features) and np.isfinite(features).all()


def test_audio_is_resampled_and_mixed_down(tmp_path):
    samples, rate = soundfile.read(write_audio(tmp_path / "a.wav", 0.5, 44100))
    soundfile.write(tmp_path / "a.wav", np.c_[samples, samples], rate)
    assert read_audio(tmp_path / "a.wav", 8000).shape == (4000,)


def test_the_store_is_ragged_mapped_and_checked(tmp_path):
    random = np.random.RandomState(0)
    items = [random.normal(3, 2, (frames, 4)).astype("float32") for frames in (1, 50_000, 7)]
    write_store(tmp_path, "train", iter(items))
    stored = FeatureStore(tmp_path, "train")
    for index, item in enumerate(items):
        np.testing.assert_array_equal(stored[index], item.astype("float16"))
    assert len(pickle.dumps(stored)) < 2000
    inputs = Inputs(stored, Frontend(stored.mean, stored.deviation, stack=2))
    assert [len(inputs[i]) for i in range(3)] == list(inputs.steps) == [1, 25_000, 4]
    assert (inputs[1].mean(), inputs[1].std()) == pytest.approx((0, 1), abs=0.01)
    (tmp_path / "train.f16").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        FeatureStore(tmp_path, "train")


@pytest.mark.slow
def test_parallel_features_equal_serial_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MIN_UTTERANCES_PER_JOB", 1)
    sets = {"train": Digits(70, 1, 1, longest=2).read(None)["train"]}
    for jobs in (1, 2):
        (tmp_path / str(jobs)).mkdir()
        compute_features(tmp_path / str(jobs), sets, Features(8000, 24), jobs)
    serial, parallel = (FeatureStore(tmp_path / name, "train") for name in "12")
    for index in range(70):
        np.testing.assert_allclose(parallel[index], serial[index], atol=0.01)


def test_each_speed_is_a_copy_with_its_own_length_and_pitch():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000).astype("float32")
    original = Utterances(["a", "b"], ["x", "y"], 1.5, lambda index, _: tone[: 8000 >> index])
    copies = at_speeds(original, [0.8, 1, 1.25])
    assert copies.ids == ["sp0.8-a", "sp0.8-b", "a", "b", "sp1.25-a", "sp1.25-b"]
    assert copies.texts == list("xyxyxy")
    audio = [copies.load_audio(index, 8000) for index in range(6)]
    assert list(map(len, audio)) == [10000, 5000, 8000, 4000, 6400, 3200]
    assert copies.seconds == pytest.approx(sum(map(len, audio)) / 8000)
    pitches = [abs(np.fft.rfft(each)).argmax() * 8000 / len(each) for each in audio[::2]]
    assert pitches == [800, 1000, 1250]


def test_masks_follow_the_item_and_the_epoch_but_not_the_batch():
    config, steps = RECIPES["chime4"], np.array([300, 900, 4])
    times, bands = spec_masks(config, 0, [5, 6, 7], steps, config.features.mels)
    alone = spec_masks(config, 0, [5], steps[:1], config.features.mels)
    np.testing.assert_array_equal(times[0, :300], alone[0][0])
    np.testing.assert_array_equal(bands[0], alone[1][0])
    assert 0.85 <= times[1].mean() < 1 and 50 / 80 <= bands.mean() < 1
    assert times[2].all()  # too short to lose any
    np.testing.assert_array_equal(bands[..., :80], bands[..., 160:])
    assert not np.array_equal(
        times, spec_masks(config, 1, [5, 6, 7], steps, config.features.mels)[0]
    )
