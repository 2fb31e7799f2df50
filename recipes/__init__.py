"""Speech recognition recipes, run from the checkout: ``python -m recipes --help``."""
