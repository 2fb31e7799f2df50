"""The formats by name, each with ``detect(source)`` and ``read(source, part)``."""

from importlib import import_module
from typing import Any

from . import time_marks

# In the order of detection: the particular before the general.
_NAMES = (
    *("npy", *time_marks.FORMATS, "fasta", "conll", "chime4", "kaldi", "sphinx", "espnet"),
    *("lhotse", "nemo", "wenet", "commonvoice", "ljspeech", "fairseq", "speechbrain"),
    *("librispeech", "huggingface", "audio", "numbers", "table", "text"),
)
# The modules that are not named as their format is.
_MODULES = {"commonvoice": "common_voice", "huggingface": "hugging_face", "ljspeech": "file_list"}
_MODULES |= {"audio": "audio_folder", "text": "plain_text"}
FORMATS: dict[str, Any] = {
    name: time_marks.FORMATS.get(name) or import_module(f".{_MODULES.get(name, name)}", __name__)
    for name in _NAMES
}
