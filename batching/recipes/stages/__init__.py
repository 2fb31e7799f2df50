"""The stages of a run, each of which is done once for given settings."""
