"""CMU Sphinx: ``etc/NAME_SPLIT.fileids`` and ``.transcription``, with the audio under ``wav``."""

import os
import posixpath
import re
from pathlib import Path

from ..._text import PACKED_SUFFIXES
from ..columns import is_audio_name
from ..errors import BadRow, CorpusError, shown
from ..part import Item, Part, place
from ..source import Source
from .plain_text import COUNTERS, counter

_LISTS = (".fileids", ".transcription")
_TOPS = ("", "etc/")
_AUDIO = (".wav", ".flac", ".sph", ".WAV", ".FLAC", ".SPH")
_TRANSCRIPT = re.compile(r"(.*)\(\s*([^()]*[^()\s])\s*\)")
# Sentence marks, silence and noises, which Sphinx keeps in its filler dictionary.
_FILLER = re.compile(r"</?s>|<sil>|\+\+.+\+\+", re.IGNORECASE)
_PRONUNCIATION = re.compile(r"(?<=.)\(\d+\)$")


def detect(source: Source) -> bool:
    """The top folder, its ``etc``, or one of the two lists."""
    if source.suffix == ".trn":
        return source.mostly(_TRANSCRIPT.fullmatch)
    return bool(_file_lists(source)) if source.is_folder else source.suffix in _LISTS


def read(source: Source, part: Part) -> None:
    """Each line of a ``.fileids`` is an item. Transcripts are matched by id, not by line."""
    part.format = "Sphinx"
    lists = _file_lists(source)
    if not source.is_folder and source.suffix != ".fileids" and not lists:
        _count_words(source, part)
        return
    if not lists:
        raise CorpusError(f"{source.path}: a Sphinx corpus needs a .fileids list, and has none")
    names = [each.stem for each in lists]
    splits = [name.rpartition("_")[2] for name in names]
    if len(set(splits)) < len(splits):
        splits = names
    chosen = part.choose_splits(splits)
    for each, split in zip(lists, splits, strict=True):
        if split in chosen:
            part.split = split
            _read_split(each, part)


def _file_lists(source: Source) -> list[Source]:
    if source.is_folder:
        patterns = (f"{top}*.fileids{end}" for top in _TOPS for end in ("", *PACKED_SUFFIXES))
        paths = sorted(path for pattern in patterns for path in source.path.glob(pattern))
        return [source.at(path) for path in paths if not path.name.startswith(".")]
    if source.suffix == ".transcription":
        return [each for each in [source.child(f"{source.stem}.fileids")] if each]
    return [] if source.suffix != ".fileids" and source.mostly(_TRANSCRIPT.fullmatch) else [source]


def _count_words(script: Source, part: Part) -> None:
    """A transcription by itself, which needs no audio."""
    part.column = "the transcripts"
    count = counter(script.path, part)
    rows = ((line, (key, text)) for key, (line, text) in _transcripts(script, part).items())
    part.collect(script.path, rows, lambda row: (row[0], count(row[1]), row[1], None, None))


def _read_split(file: Source, part: Part) -> None:
    script = file.child(f"{file.stem}.transcription")
    if script and part.options.unit in COUNTERS:
        _count_words(script, part)
        return
    transcripts = _transcripts(script, part) if script else {}
    unused = dict(transcripts)
    here = Path(os.path.abspath(file.path)).parent
    folders = [here.parent / "wav", here / "wav", here.parent, here]
    if part.options.audio_root is not None:
        root = Path(os.path.abspath(part.options.audio_root))
        inside = [folder for folder in folders if folder.is_relative_to(root)]
        folders = [root, root / "wav", *inside]

    def convert(line: str) -> Item:
        name = line.strip().replace("\\", "/")
        suffixes = ("",) if is_audio_name(name) else _AUDIO
        speaker, key = posixpath.split(posixpath.splitext(name)[0] if not suffixes[0] else name)
        # The id in a transcription is the file's name, or in some corpora its whole path.
        stated = next((k for k in (posixpath.join(speaker, key), key) if k in transcripts), None)
        if script and stated is None:
            raise BadRow(f"{script.path.name} has no line that ends in ({key})")
        unused.pop(stated or "", None)
        paths = (f"{folder / name}{suffix}" for folder in folders for suffix in suffixes)
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            raise BadRow(
                f"this Sphinx list names {shown(name)}, but {folders[0]} has no such WAV, FLAC or "
                "SPHERE file; --audio-root says where the audio is"
            )
        labels = {"speaker": posixpath.basename(speaker)}
        return stated or key, None, transcripts[stated][1] if stated else None, (path,), labels

    part.collect(file.path, file.text.lines(), convert)
    if script:
        for key, (line, _) in unused.items():
            part.reject(place(script.path, line), f"{file.path.name} does not list {shown(key)}")


def _transcripts(script: Source, part: Part) -> dict[str, tuple[int, str]]:
    """The line number and the words of each id."""
    found: dict[str, tuple[int, str]] = {}
    for number, line in script.text.lines():
        match = _TRANSCRIPT.fullmatch(line.strip())
        if match is None:
            part.reject(place(script.path, number), "the line does not end in its (id)")
        elif match[2] in found:
            cause = f"duplicate id {shown(match[2])}, first at line {found[match[2]][0]}"
            part.reject(place(script.path, number), cause)
        else:
            words = [word for word in match[1].split() if not _FILLER.fullmatch(word)]
            found[match[2]] = number, " ".join(_PRONUNCIATION.sub("", word) for word in words)
    return found
