"""The recipes. Each is a config over the same stages."""

from __future__ import annotations

from dataclasses import replace

from recipes.config import Augment, Config, Features, Model, Training
from recipes.data.corpora import Chime4, Custom, LibriSpeech
from recipes.data.digits import Digits

DIGITS = Config(
    data=Digits(),
    features=Features(sample_rate=8000, mels=24),
    model=Model(layers=2, hidden=96, stack=4, dropout=0.0, tokens="words"),
    augment=Augment(band_masks=1, band_width=4, time_masks_per_second=1, time_width=0.08),
    training=Training(batch_size=16, epochs=10, learning_rate=4e-3),
)
DIGITS_HARD = replace(
    DIGITS,
    data=Digits(
        train_strings=2000,
        dev_strings=300,
        test_strings=600,
        noise="coloured,babble",
        lowest_snr=0,
        highest_snr=10,
        test_speaker="yweweler",
    ),
    model=replace(DIGITS.model, hidden=64),
)
# What `digits` runs without a corpus.
SYNTHETIC_DIGITS = replace(
    DIGITS,
    data=Digits(train_strings=800, dev_strings=100, test_strings=100),
    model=replace(DIGITS.model, hidden=64),
    training=replace(DIGITS.training, epochs=5, learning_rate=6e-3),
)

RECIPES = {
    "digits": DIGITS,
    "digits-hard": DIGITS_HARD,
    "chime4": Config(Chime4(), training=Training(budget=300, epochs=30)),
    "librispeech": Config(
        LibriSpeech(), model=Model(layers=5, hidden=512), training=Training(budget=400, epochs=40)
    ),
    "custom": Config(Custom(), model=Model(layers=3, hidden=256), training=Training(budget=200)),
}
