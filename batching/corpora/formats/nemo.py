"""NeMo's manifests: JSON Lines with ``audio_filepath`` and ``duration``."""

import os
from typing import Any

from ..numbers import to_length
from ..part import Item, Part
from ..source import Source


def detect(source: Source) -> bool:
    """By the name of the audio field. In another unit than seconds, it is just a table."""
    if not source.is_json or source.wanted or source.options.unit not in (None, "seconds"):
        return False
    return any("audio_filepath" in row or "audio_filename" in row for row in source.table().sample)


def read(source: Source, part: Part) -> None:
    """The id is the path, with ``@offset`` for a part of a file."""
    part.format, part.column = "NeMo", "'duration'"
    part.ids_start_at = str(source.path.parent)
    part.seconds_by_custom = True
    marked = 0
    # NeMo loads only the stated length, which hides a wrong one unless the user vouches for it.
    crops = part.options.unit == "seconds" and not part.options.from_audio

    def convert(row: dict[str, Any]) -> Item | None:
        nonlocal marked
        if row.get("_skipme"):
            marked += 1
            return None
        path = row.get("audio_filename") or row["audio_filepath"]
        path = path[0] if type(path) is list else path
        duration = row.get("duration")
        duration = (duration is not None and to_length(duration)) or None  # 0 is "to the end"
        text = row.get("text", row.get("normalized_text"))
        if text is None and row.get("text_filepath"):
            file = source.path.parent / row["text_filepath"]
            if os.path.isfile(file):
                text = " ".join(source.at(file).text.whole().split())
            part.has_text = True  # so that a missing file is a missing text
        labels = {"speaker": str(row["speaker"])} if "speaker" in row else None
        if row.get("offset") is None:
            return path, duration, text, (path, 0.0, duration if crops else None), labels
        offset = to_length(row["offset"])
        return f"{path}@{offset:.10g}", duration, text, (path, offset, duration), labels

    part.collect(source.path, source.table().rows(), convert)
    if marked:
        part.note(f"rows left out because they are marked _skipme: {marked:,}")
