"""``batching transcribe``."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

import batching

from ..config import Decoding
from ..data.features import read_audio
from ..decoding import beam
from ..decoding.batches import decode
from ..decoding.score import score
from ..files import write_text
from ..models import FRAMEWORKS, Recogniser, load_framework
from ..models.trained import TrainedModel
from ..stages.decode import saved_search
from . import arguments as shared

CORPUS_OPTIONS = ("format", "split", "audio_root", "allow_commands", "skip_bad")


class Utterance(NamedTuple):
    """Something to transcribe. ``load_audio`` takes the sample rate."""

    name: str
    seconds: float
    load_audio: Callable[[int], np.ndarray]
    text: str = ""


def transcribe(words: Sequence[str], program: str) -> None:
    """Print each utterance's name and its words, parted by a tab, in the order given.

    Where there are transcripts, the word error rate follows on standard error.
    """
    arguments = _parser(program).parse_intermixed_args(words)
    model = TrainedModel.load(arguments.model)
    if arguments.output and not arguments.output.parent.is_dir():
        raise ValueError(f"--output: {arguments.output.parent} is not a folder")
    options = {name: value for name in CORPUS_OPTIONS if (value := getattr(arguments, name))}
    utterances = [each for path in arguments.audio for each in _utterances(path, options)]
    finish = _decoder(model, arguments)
    installed = next(filter(importlib.util.find_spec, FRAMEWORKS), FRAMEWORKS[0])
    texts = _recognise(
        model, arguments.framework or installed, utterances, finish, arguments.window
    )
    if not _is_first_rank():
        return
    pairs = list(zip(utterances, texts, strict=True))
    lines = "".join(f"{each.name}\t{text}\n" for each, text in pairs)
    if arguments.output:
        write_text(arguments.output, lines)
    else:
        print(lines, end="", flush=True)
    if scored := [(each.text, text) for each, text in pairs if each.text.split()]:
        result = score(*zip(*scored, strict=True))
        _tell(
            f"WER {result['wer']:.2%} of {result['words']:,} words in {len(scored):,} of "
            f"{len(pairs):,} utterances: {result['substitutions']:,} substitutions, "
            f"{result['deletions']:,} deletions, {result['insertions']:,} insertions"
        )


def _recognise(
    model: TrainedModel,
    framework: str,
    utterances: Sequence[Utterance],
    finish: Callable[[np.ndarray], str],
    window: int | None,
) -> list[str]:
    """Each utterance's words. Under torchrun, the ranks share the work."""
    with closing(load_framework(framework).Ranks()) as ranks:
        numbers = range(ranks.rank, len(utterances), ranks.world_size)

        def load(place: int) -> np.ndarray:
            utterance = utterances[numbers[place]]
            try:
                return model.inputs(utterance.load_audio(model.features.sample_rate))
            except ValueError as error:
                raise ValueError(f"utterance {utterance.name}: {error}") from error

        seconds = np.array([utterances[number].seconds for number in numbers])
        step, recogniser = model.features.hop * model.frontend.stack, model.recogniser(framework)
        results, long = batching.OrderedResults(len(utterances)), seconds > (window or np.inf)
        short = np.flatnonzero(~long).tolist()
        texts = decode(recogniser, lambda n: load(short[n]), seconds[short] / step, finish)
        results.add([numbers[place] for place in short], texts)
        for place in np.flatnonzero(long).tolist():
            logits = _in_windows(recogniser, load(place), round((window or 0) / step))
            results.add([numbers[place]], [finish(logits)])
        return results.gather(local=ranks.world_size == 1)


def _in_windows(recogniser: Recogniser, inputs: np.ndarray, size: int) -> np.ndarray:
    """The network's outputs for a long recording, computed on overlapping pieces."""
    windows = batching.Windows([len(inputs)], size, overlap=size // 4)
    pieces: Any = decode(recogniser, windows.wrap([inputs]).__getitem__, windows.lengths, np.array)
    return windows.join(pieces)[0]


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=transcribe.__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a run's output folder, or its model.npz")
    add("audio", type=Path, nargs="+", help="audio files, folders of them, or manifests")
    add("--framework", choices=FRAMEWORKS, help="default: one that is installed")
    add("--output", type=Path, metavar="FILE", help="default: standard output")
    add("--window", type=shared.positive, metavar="SECONDS", help="cut longer audio into pieces")
    add = parser.add_argument_group("folders and manifests").add_argument
    add("--format", metavar="NAME", help="where detection is wrong")
    add("--split", metavar="NAMES", help="such as test")
    add("--audio-root", metavar="DIR", help="where the audio is, if the paths are wrong")
    add("--allow-commands", action="store_true", help="run the commands in a wav.scp")
    add("--skip-bad", action="store_true", help="count and leave out bad rows and audio")
    shared.add_search(parser)
    return parser


def _utterances(path: Path, options: dict[str, Any]) -> Iterator[Utterance]:
    if (seconds := _duration(path)) is not None:
        yield Utterance(str(path), seconds, functools.partial(read_audio, path))
        return
    corpus = batching.read_corpus(path, **options)
    if not corpus.has_audio:
        raise ValueError(f"{path} is not audio, and names none")
    if corpus.unit != "seconds" or options.get("skip_bad"):  # which finds unreadable audio too
        corpus = batching.read_corpus(path, from_audio=True, **options)
    _tell(corpus.describe())
    texts = corpus.texts or [""] * len(corpus)
    for index, (name, length, text) in enumerate(
        zip(corpus.ids, corpus.lengths, texts, strict=True)
    ):
        yield Utterance(name, length, functools.partial(corpus.load_audio, index), text)


def _duration(path: Path) -> float | None:
    """An audio file's seconds; ``None`` for anything else."""
    try:
        return soundfile.info(path).duration if path.is_file() else None
    except (soundfile.LibsndfileError, TypeError):  # the latter for headerless .raw files
        return None


def _decoder(model: TrainedModel, arguments: argparse.Namespace) -> Callable[[np.ndarray], str]:
    """The run's own way of decoding if its folder was given, with the flags' changes."""
    flags = shared.search_flags(arguments)
    own = arguments.model.is_dir() and arguments.beam != 0
    options = replace(saved_search(arguments.model) if own else Decoding(), **flags)
    if options.width and not flags and not beam.is_installed():
        _tell(f"Decoding greedily, with more errors: {beam.INSTALL}")
    elif options.width:
        search = beam.BeamSearch(model.vocabulary, options)
        _tell(search.report())
        return search
    return model.vocabulary.best_path


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _tell(message: str) -> None:
    if _is_first_rank():
        print(message, file=sys.stderr)
