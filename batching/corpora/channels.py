"""Audio files of several channels: choosing one, and saying what is loaded."""

from collections.abc import Sequence

from .errors import BadRow, CorpusError
from .options import Options
from .part import Part


def choose_channel(parts: list[Part], options: Options) -> None:
    """Apply ``channels``, unless a format that has a file for each channel has done so."""
    if options.channels is None or any("channels" in part.used for part in parts):
        return
    for part in parts:
        if part.has_audio:
            given = part.option("channels")
            if isinstance(given, Sequence) and len(given) == 1:
                given = given[0]
            if not str(given).isdecimal() or int(given) < 1:
                raise CorpusError(
                    f"{part.name}: --channels takes one channel's number here, from 1; "
                    f"got {given!r}"
                )
            if 0 < part.most_channels < int(given):
                raise CorpusError(
                    f"{part.name}: --channels {given} is too high; "
                    f"no file has more than {part.most_channels}"
                )
            part.channel = int(given) - 1


def channel_notes(part: Part) -> list[str]:
    """What is loaded of several channels. Where no header was read, the first file tells."""
    if part.channel is not None:
        return [f"channel {part.channel + 1} of each audio file is loaded"]
    audio = part.audio(0) if part.has_audio else None
    if audio is None:
        return []
    count = part.most_channels
    if not count and audio.kind in ("file", "samples", "bytes"):
        try:
            with part.finder(0).open(audio) as sound:
                count = sound.channels
        except BadRow:
            pass  # stated lengths need no audio
    if count < 2:
        return []
    loaded = "their mean" if audio.channel is None else "the one that the manifest names first"
    return [f"the audio has up to {count} channels, and {loaded} is loaded; --channels 1 picks one"]
