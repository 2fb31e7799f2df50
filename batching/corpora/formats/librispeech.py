"""LibriSpeech: ``<split>/<speaker>/<chapter>/``, with a transcript file in each chapter."""

import posixpath
import re
from collections import defaultdict

from ..._text import PACKED
from ..errors import BadRow, CorpusError
from ..part import Item, Part
from ..source import Source

_TRANSCRIPTS = re.compile(rf"(?i)(^|/)\d+-\d+\.trans\.txt{PACKED}$")


def detect(source: Source) -> bool:
    """The top folder, a split, a speaker, a chapter, or one transcript file."""
    if not source.is_folder:
        return _TRANSCRIPTS.search(source.name) is not None
    return any(_TRANSCRIPTS.search(name) for name in source.files if ".trans." in name)


def read(source: Source, part: Part) -> None:
    """Every line of the transcripts is an item; audio without a line is a bad one."""
    part.format = "LibriSpeech"
    folder = source if source.is_folder else source.at(source.path.parent)
    top = folder.path.absolute()
    audio: dict[str, dict[str, str]] = defaultdict(dict)
    for name in folder.audio_files:
        chapter, file = posixpath.split(name)
        stem, suffix = posixpath.splitext(file)
        if suffix == ".flac" or stem not in audio[chapter]:  # people add WAV copies
            audio[chapter][stem] = name
    scripts = {posixpath.dirname(name): name for name in folder.files if _TRANSCRIPTS.search(name)}
    if not scripts:
        raise CorpusError(f"{source.path}: not LibriSpeech: no file is named like 19-198.trans.txt")
    splits = {name: (top / name).parent.parent.name for name in sorted({*scripts, *audio})}
    chosen = part.choose_splits(splits[name] for name in scripts)

    def convert(line: str) -> Item:
        key, *words = line.split()
        if key not in files:
            raise BadRow(f"no audio file {key}.flac beside it")
        labels = {"split": split, "speaker": key.partition("-")[0]}
        unspoken.pop(key, None)
        return key, None, " ".join(words), (f"{top}/{files[key]}",), labels

    for chapter, split in splits.items():
        if split in chosen:
            files, unspoken = audio[chapter], dict(audio[chapter])
            if chapter in scripts:
                script = source.at(folder.path / scripts[chapter])
                part.collect(script.path, script.text.lines(), convert)
            for name in unspoken.values():
                part.reject(str(folder.path / name), "no transcript names this file")
