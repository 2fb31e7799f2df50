"""What each release stored still opens whole.

A release has a folder, with one folder in it for each stored kind. `record.py` writes them.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = ("eb63501", "0cf565e", "d3513e8")


def releases_with(path):
    """The releases that stored a kind, or one of its files."""
    found = [release for release in RELEASES if (FOLDER / release / path).exists()]
    assert found, f"no release has {path}"
    return found


def stored_json(release, path):
    return json.loads((FOLDER / release / path).read_text())


def entries(path):
    """``(release, key)`` for each key of each release's JSON file."""
    return [(each, key) for each in releases_with(path) for key in stored_json(each, path)]
