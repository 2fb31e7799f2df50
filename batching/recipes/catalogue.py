"""The recipes. Each is a config over the same stages."""

from __future__ import annotations

from dataclasses import replace

from .config import Augment, Config, Decoding, Features, Model, Training
from .corpora.an4 import An4
from .corpora.chime4 import Chime4
from .corpora.custom import Custom
from .corpora.digits import Digits
from .corpora.librispeech import LibriSpeech
from .corpora.librispeech_mini import LibriSpeechMini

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

AN4 = Config(
    data=An4(),
    features=Features(mels=40),
    model=Model(
        layers=1,
        hidden=96,
        stack=4,
        dropout=0.12,
        tokens="phones",
        channels=32,
        blocks=6,
        normalise=True,
    ),
    augment=Augment(
        band_masks=2,
        band_width=6,
        time_masks_per_second=1,
        time_width=0.12,
        speeds="0.86,0.93,1,1.07,1.14",
    ),
    training=Training(batch_size=8, epochs=7, learning_rate=3e-3, warmup=0.1),
    decoding=Decoding(beam=50),
)
# Short enough to train many times over, for studies.
AN4_SMALL = replace(
    AN4,
    model=replace(AN4.model, hidden=48, dropout=0.0, channels=12, blocks=2),
    augment=replace(AN4.augment, band_masks=1, speeds="1"),
    training=replace(AN4.training, epochs=8, learning_rate=6e-3),
    decoding=replace(AN4.decoding, lm_weight=1.0, word_score=0.0),
)

LIBRISPEECH_MINI = Config(
    data=LibriSpeechMini(),
    features=AN4.features,
    model=replace(AN4.model, dropout=0.0, tokens="characters", channels=16, blocks=10),
    augment=Augment(
        band_masks=2, band_width=6, time_masks_per_second=0.7, time_width=0.2, speeds="0.9,1,1.1"
    ),
    training=Training(
        strategy="auto+spread", batch_size=8, epochs=18, learning_rate=4e-3, warmup=0.1
    ),
    decoding=Decoding(beam=200, lm_weight=1.25, word_score=-0.5),
)

RECIPES = {
    "an4": AN4,
    "an4-small": AN4_SMALL,
    "digits": DIGITS,
    "digits-hard": DIGITS_HARD,
    "chime4": Config(Chime4(), training=Training(budget=300, epochs=30)),
    "librispeech": Config(
        LibriSpeech(), model=Model(layers=5, hidden=512), training=Training(budget=400, epochs=40)
    ),
    "librispeech-mini": LIBRISPEECH_MINI,
    "custom": Config(
        Custom(), model=Model(layers=3, hidden=256), training=Training(budget=200, min_steps=50)
    ),
}
