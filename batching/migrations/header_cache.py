"""The cache of audio headers: for each file its frames, sample rate, channels and stamp."""

from typing import Any

_UNKNOWN_CHANNELS = 0


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """A cache file's content in version 2. Other versions are left as they are."""
    if content["version"] != 1:
        return content
    # Version 1 did not count the channels, and kept the 0 frames of a header without a length.
    entries = dict(content["files"]).items()
    files = {key: [*old[:2], _UNKNOWN_CHANNELS, *old[2:]] for key, old in entries if old[0]}
    return {"version": 2, "files": files}
