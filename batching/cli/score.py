"""``batching score``."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..recipes.corpora.chime4 import without_channel
from ..recipes.models import FRAMEWORKS
from ..recipes.recognition import Recognition
from ..recipes.stages.rescore import Rescoring
from ..recipes.stages.score import is_chime4, normaliser, read_hypotheses, read_results
from ..recipes.study import bootstrap
from . import recipe_flags as shared
from .error_rates import CHIME4_TITLES, error_rates


def main(words: Sequence[str]) -> None:
    """Score a finished run on a folder of enhanced audio, and compare it with another version."""
    arguments = _parser().parse_args(words)
    run = arguments.run
    if not _has_results(run):
        raise ValueError(f"{run} is not the output folder of a finished run")
    if arguments.encoding and not (arguments.lm or arguments.lexicon):
        raise ValueError("--encoding is for --lm and --lexicon")
    flags = shared.search_flags(arguments)
    recognition = Recognition(run, arguments.framework, arguments.window, flags, arguments.network)
    rescoring = Rescoring(run, recognition, arguments.sets.split(",") if arguments.sets else ())
    for warning in recognition.warnings(rescoring.transcripts()):
        print(f"warning: {warning}")

    def scored(version: Path) -> Path:
        if _has_results(version):
            return version
        return rescoring.score(version, arguments.output or run / "scores", print)

    folder = scored(arguments.audio)
    results = read_results(folder)
    print(f"audio: {_audio_of(folder)}\n{error_rates(results)}")

    # The run's own figures are no baseline for those of another search.
    if arguments.against or not (flags or arguments.window):
        print(_comparison(folder, scored(arguments.against or run)))
    print(f"results: {folder / 'results.json'}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("batching score", description=main.__doc__)
    add = parser.add_argument
    add("run", type=Path, help="a finished run's output folder")
    add("audio", type=Path, help="a folder with a file for each dev and test utterance")
    add(
        "--against",
        type=Path,
        metavar="DIR",
        help="other audio, or a folder of results; default: the run's own",
    )
    add("--sets", metavar="NAMES", help="such as dev_real,dev_simu; default: all")
    add("--framework", choices=FRAMEWORKS, help="default: one that is installed")
    add("--window", type=shared.positive, metavar="SECONDS", help="cut longer audio into pieces")
    add("--output", type=Path, metavar="DIR", help="default: scores, in the run's folder")
    shared.add_network(parser)
    shared.add_search(parser)
    return parser


def _has_results(folder: Path) -> bool:
    return (folder / "results.json").is_file() and (folder / "hypotheses.tsv").is_file()


def _audio_of(folder: Path) -> str:
    """What was read for the results in a folder."""
    results = read_results(folder)
    audio, settings = results.get("audio", {}), results["settings"]
    if "files" in audio:
        return f"{audio['folder']}, {audio['files']:,} files"
    channels = f", channels {settings['data.test_channels']}" if is_chime4(settings) else ""
    return f"the corpus's own audio{channels}"


def _comparison(folder: Path, baseline: Path) -> str:
    """For each set, the difference in word errors, with an interval from paired draws."""
    lines = [f"less the WER on {_audio_of(baseline)}, with its paired 95 % interval:"]
    others = _errors_by_utterance(baseline)
    for name, own in _errors_by_utterance(folder).items():
        other = others.get(name, {})
        if own.keys() != other.keys() or any(own[key][1] != other[key][1] for key in own):
            raise ValueError(f"{folder} and {baseline} differ in the utterances of {name}")
        rows = [np.array([each[key] for key in own]) for each in (own, other)]
        found = {key: 100 * value for key, value in bootstrap.paired(*rows).items()}
        lines.append(
            f"  {CHIME4_TITLES.get(name, name)}: {found['mean']:+.2f} points "
            f"({found['low']:+.2f} to {found['high']:+.2f})"
        )
    return "\n".join(lines)


def _errors_by_utterance(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    """For each set and utterance, its errors and words: the mean over its channels."""
    settings = read_results(folder)["settings"]
    sets = {}
    for name, each in read_hypotheses(folder).items():
        errors = bootstrap.utterance_errors(each.normalised(normaliser(settings)))
        channels = defaultdict(list)
        for key, row in zip(each.ids, errors, strict=True):
            channels[without_channel(key) if is_chime4(settings) else key].append(row)
        sets[name] = {key: np.mean(rows, axis=0) for key, rows in channels.items()}
    return sets
