"""One format a module, each with ``detect(source)`` and ``read(source, part)``."""

from types import ModuleType

from . import (
    audio_folder,
    chime4,
    common_voice,
    espnet,
    fairseq,
    hugging_face,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    nemo,
    npy,
    numbers,
    plain_text,
    speechbrain,
    sphinx,
    table,
    wenet,
)

# In the order of detection: the particular before the general, and those that look at a few
# names before those that walk a whole folder.
FORMATS: dict[str, ModuleType] = {
    "npy": npy,
    "chime4": chime4,
    "kaldi": kaldi,
    "sphinx": sphinx,
    "espnet": espnet,
    "fairseq": fairseq,
    "lhotse": lhotse,
    "nemo": nemo,
    "wenet": wenet,
    "commonvoice": common_voice,
    "ljspeech": ljspeech,
    "speechbrain": speechbrain,
    "librispeech": librispeech,
    "huggingface": hugging_face,
    "audio": audio_folder,
    "numbers": numbers,
    "table": table,
    "text": plain_text,
}
