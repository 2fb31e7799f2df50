"""The formats by name, each with ``detect(source)`` and ``read(source, part)``."""

from typing import Any

from . import (
    audio_folder,
    chime4,
    common_voice,
    espnet,
    fairseq,
    fasta,
    file_list,
    hugging_face,
    kaldi,
    lhotse,
    librispeech,
    nemo,
    npy,
    numbers,
    plain_text,
    speechbrain,
    sphinx,
    table,
    time_marks,
    wenet,
)

# In the order of detection: the particular before the general.
FORMATS: dict[str, Any] = {
    "npy": npy,
    **time_marks.FORMATS,
    "fasta": fasta,
    "chime4": chime4,
    "kaldi": kaldi,
    "sphinx": sphinx,
    "espnet": espnet,
    "lhotse": lhotse,
    "nemo": nemo,
    "wenet": wenet,
    "commonvoice": common_voice,
    "ljspeech": file_list,
    "fairseq": fairseq,
    "speechbrain": speechbrain,
    "librispeech": librispeech,
    "huggingface": hugging_face,
    "audio": audio_folder,
    "numbers": numbers,
    "table": table,
    "text": plain_text,
}
