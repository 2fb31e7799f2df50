"""A program written against a release keeps working: nothing goes, and nothing new is required."""

import json
from pathlib import Path

import pytest

from tests.release import surface
from tests.support import need

RELEASES = [Path(__file__).parent / folder for folder in ("stored", "second/stored")]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
FRAMEWORKS = ("torch", "lightning", "accelerate", "transformers", "lhotse")
PIECES = ("Apart", "Groups", "Keep", "Local", "Mix", "SortFirst", "SubEpochs")
# None now stands for the sampler's own accumulation, which is 1 wherever it was before.
NEW_DEFAULTS = {("predict_epoch", "accumulate"): "None"}


def breaks(name, released, present):
    """The ways in which a call that fitted the released parameters might not fit the present."""
    now = {each[0]: (place, *each[1:]) for place, each in enumerate(present)}
    kinds = {kind for _, kind, _ in present}
    for place, (parameter, kind, default) in enumerate(released):
        if kind.startswith("VAR_") or (parameter not in now and kind == "KEYWORD_ONLY"):
            if (kind if kind.startswith("VAR_") else "VAR_KEYWORD") not in kinds:
                yield f"{name} no longer takes {parameter}"
        elif parameter not in now:
            yield f"{name} no longer takes {parameter}"
        elif kind in POSITIONAL and now[parameter][:2] not in {
            (place, kind),
            (place, POSITIONAL[1]),
        }:
            yield f"{name} has moved {parameter}"
        elif default and now[parameter][2] not in (default, NEW_DEFAULTS.get((name, parameter))):
            yield f"{name} has another default for {parameter}"
    optional = {each[0] for each in released if each[2]}
    for parameter, kind, default in present:
        known = parameter in {each[0] for each in released} - optional
        if default is None and not kind.startswith("VAR_") and not known:
            yield f"{name} now requires {parameter}"


def check_module(module):
    for release in RELEASES:
        check_against(module, json.loads((release / "surface.json").read_text()))


def check_against(module, stored):
    released = {k.partition(":")[2]: v for k, v in stored.items() if k.startswith(f"{module}:")}
    present = surface.describe_module(module)
    assert released and sorted(released.keys() - present.keys()) == []
    # The core alone calls a piece's select, with objects that were never public.
    hooks = {name for name in released if name.endswith(".select") and name[:-7] in PIECES}
    calls = {name: old for name, old in released.items() if old is not None and name not in hooks}
    assert [
        fault for name, old in calls.items() for fault in breaks(name, old, present[name])
    ] == []


@pytest.mark.parametrize("module", [m for m in surface.MODULES[:-1] if m[9:] not in FRAMEWORKS])
def test_names_and_signatures(module):
    check_module(module)


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_names_and_signatures_of_the_adapters(framework):
    need(framework)
    check_module(f"batching.{framework}")


@pytest.mark.parametrize("release", RELEASES, ids=["eb63501", "0cf565e"])
def test_flags(release):
    present = surface.describe_flags()
    for flag, (*released, choices) in json.loads((release / "flags.json").read_text()).items():
        assert present[flag][:-1] == released and set(choices) <= set(present[flag][-1]), flag


@pytest.mark.parametrize(
    "changed",
    [lambda a: 0, lambda b, a=1: 0, lambda a, b=2: 0, lambda a, b: 0, lambda a, b=1, *, c: 0],
)
def test_a_break_is_noticed(changed):
    released = surface.parameters(lambda a, b=1: 0)
    assert list(breaks("f", released, surface.parameters(changed)))
    assert not list(breaks("f", released, surface.parameters(lambda a, b=1, c=2: 0)))


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_the_adapters_stream_loaders_keep_their_names(framework):
    need(framework)
    assert need(f"batching.{framework}.stream").StreamLoader is need(f"batching.{framework}").Loader
