"""The built-in recipes. Each is a file beside its page, which the wheel installs too."""

from __future__ import annotations

from pathlib import Path

from .recipe_file import read_recipe

_PACKAGE = Path(__file__).parent
_FOLDERS = (_PACKAGE / "builtin", _PACKAGE.parents[1] / "recipes")  # installed, or in a checkout
_FOLDER = next((folder for folder in _FOLDERS if folder.is_dir()), _FOLDERS[0])

RECIPES = {path.stem: read_recipe(path).config for path in sorted(_FOLDER.glob("*/*.yaml"))}
SYNTHETIC_DIGITS = RECIPES.pop("digits-synthetic")
