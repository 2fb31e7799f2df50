"""A recipe as a YAML file: sections of settings, and optionally the corpus's paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from .._text import TextFile
from .config import Config, require_choice
from .corpora.an4 import An4
from .corpora.chime4 import Chime4
from .corpora.custom import Custom
from .corpora.digits import Digits
from .corpora.librispeech import LibriSpeech
from .corpora.librispeech_mini import LibriSpeechMini

VERSION = 1
KINDS: dict[str, Any] = {
    "an4": An4,
    "chime4": Chime4,
    "custom": Custom,
    "digits": Digits,
    "librispeech": LibriSpeech,
    "librispeech-mini": LibriSpeechMini,
}
_SECTIONS = [each.name for each in fields(Config)]
_NULL = "tag:yaml.org,2002:null"


class Recipe(NamedTuple):
    """What a recipe's file holds."""

    config: Config
    corpora: list[Path]


def read_recipe(path: Path) -> Recipe:
    """Read a file. A setting that it leaves out has the default of its class in `config`."""
    try:
        # Nodes keep each value's text, of which YAML would make false for "no" and 8 for "010".
        top = yaml.compose("".join(TextFile(path).blocks()), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise ValueError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from None
    try:
        return _recipe_of(top)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def recipe_text(config: Config, corpora: Sequence[Path]) -> str:
    """The file that has all of a config's settings."""
    sections = asdict(config)
    kind = next(name for name, source in KINDS.items() if type(config.data) is source)
    sections["data"] = {"kind": kind, **sections["data"]}
    content = {"version": VERSION, "corpus": list(map(str, corpora)), **sections}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _recipe_of(top: Any) -> Recipe:
    corpora, texts = [], {}
    for key, node in _entries("a recipe", top):
        require_choice("a section", key, ["version", "corpus", *_SECTIONS])
        if key == "corpus":
            corpora = [Path(each) for each in _texts(key, node)]
        elif key in _SECTIONS:
            for name, value in _entries(key, node):
                texts[f"{key}.{name}"] = ",".join(_texts(f"{key}.{name}", value)) or None
        elif _texts(key, node) != [str(VERSION)]:
            raise ValueError(f"this release reads recipes of version {VERSION} only")
    kind = texts.pop("data.kind", None) or "custom"
    require_choice("data.kind", kind, KINDS)
    config = Config(KINDS[kind]())
    values = {key: config.parsed(key, text) for key, text in texts.items()}
    # A stage's folder is named after the values as they are written, so 300 must not become 300.0.
    whole = [key for key, text in texts.items() if text and text.lstrip("-").isdecimal()]
    values |= {key: int(values[key]) for key in whole if isinstance(values[key], float)}
    return Recipe(config.with_values(values), corpora)


def _entries(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    if node is not None and node.tag == _NULL:
        return
    if not isinstance(node, yaml.MappingNode):
        raise ValueError(f"{name} must consist of lines such as 'key: value'")
    seen = set()
    for key, value in node.value:
        text = ",".join(_texts(f"a key of {name}", key))
        if text in seen:
            raise ValueError(f"{name} has {text} twice, again in line {key.start_mark.line + 1}")
        seen.add(text)
        yield text, value


def _texts(name: str, node: Any) -> list[str]:
    """The text of a value, or of each value in a list; none for null."""
    members = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(each, yaml.ScalarNode) for each in members):
        raise ValueError(f"{name} must be a plain value, in line {node.start_mark.line + 1}")
    return [each.value for each in members if each.tag != _NULL]
