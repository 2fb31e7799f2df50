"""What the names of columns and files mean."""

import re
from collections.abc import Collection

from .options import UNSTATED

IDS = ("id", "utt_id", "utterance_id", "uttid", "utt", "utterance", "key", "uid", "segment_id")
AUDIO = (
    *("audio_filepath", "audio_filename", "file_name", "wav", "audio", "audio_file", "audio_path"),
    *("wav_path", "wav_filename", "path", "filepath", "file_path", "filename", "file", "clip"),
)
TEXTS = (
    *("text", "transcription", "transcript", "sentence", "wrd", "words", "txt", "tgt_text"),
    "normalized_text",
)
TURNS = ("messages", "conversations", "conversation", "dialogue", "dialog", "turns")
PROMPTS = ("instruction", "prompt", "question", "query")
# The parts of an example for fine-tuning. Its length is that of all of them.
EXAMPLE = (
    *("system", "system_prompt", "history", *PROMPTS, "context", "input"),
    *("output", "response", "completion", "answer"),
)
TOKEN_LISTS = re.compile(r"(\w+_)?(input_ids|token_ids|tokens)|(src_|tgt_)?ids|words")
_ENDS = {"start": ("end", "stop"), "begin": ("end", "stop"), "onset": ("offset",), "min": ("max",)}
_STEPS = {"ms": "milliseconds", "milli": "milliseconds", "sample": "samples", "frame": "frames"}
_BOUND = re.compile(
    r"((?:seg|segment|clip|utt|audio|time|timestamp|t|x|sample|frame)_?)?"
    r"(start|begin|onset|end|stop|(?<=[tx])min|(?<=[tx])max)"
    r"_?(time|timestamp|ts)?_?(s|secs?|seconds?|ms|millis|samples?|frames?)?"
)
SPEAKERS = ("speaker", "speaker_id", "spk_id", "spk", "client_id")
_SPLITS = {
    "dev": ("dev", "devel", "development", "val", "valid", "validation", "dt"),
    "test": ("test", "testing", "eval", "et", "tt"),
    "train": ("train", "training", "tr"),
}
_NO_LENGTHS = re.compile(
    r"speaker|spk|(^|_)(\w*id|ids|idx|index|reader|talker|singer|client|user|session|chapter|labels?"
    r"|class|fold|gender|age|votes|rate|sr|channels?|gain|snr|bytes|file_?size)($|_)|(^|_)(no|number)$"
)
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".sph", ".nist", ".aif", ".aiff"),
    *(".aifc", ".au", ".caf", ".w64", ".rf64", ".wave"),
    *(".m4a", ".aac", ".wma", ".webm", ".amr", ".wv1", ".wv2"),
)
# Videos often lie beside their sound tracks, so these count only where there is no other audio.
VIDEO_SUFFIXES = (".mp4", ".m4v", ".m4b", ".mov", ".mkv", ".mka", ".avi", ".flv", ".3gp", ".wmv")

_TIME = r"(?:audio_|clip_)?(?:durations?|dur|length|len|time)"
COUNTS_RANK = 2
# Best first. The first pattern that matches a column gives its rank and its unit.
_LENGTHS = (
    (0, "seconds", rf"{_TIME}_?(?:in_)?(?:s|secs?|seconds)|(?:audio_)?durations?|dur|seconds|secs"),
    (0, "milliseconds", rf"{_TIME}_?(?:in_)?(?:ms|msec|millis|milliseconds)|milliseconds|ms"),
    (1, UNSTATED, r"(?:\w+_)?(?:lengths?|len)|(?:\w+_)?(?:n|num)_?frames|frames"),
    *(
        (rank, unit, rf"(?:n_?|num_?|{_TIME}_(?:in_)?)?(?:{names})|(?:{names})_count")
        for rank, unit, names in (
            (1, "samples", "samples?"),
            (1, "frames", "frames?"),
            (COUNTS_RANK, "tokens", "tokens?"),
            (COUNTS_RANK, "words", "words?"),
            (COUNTS_RANK, "characters", "characters?|chars?"),
        )
    ),
)


def normal(name: object) -> str:
    """``" Duration (ms)"`` becomes ``duration_ms``."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def is_audio_name(value: object) -> bool:
    """Whether this is the name of an audio file."""
    return isinstance(value, str) and value.lower().endswith(AUDIO_SUFFIXES)


def is_media_name(value: object) -> bool:
    """Whether this is the name of an audio file or a video."""
    return isinstance(value, str) and value.lower().endswith(AUDIO_SUFFIXES + VIDEO_SUFFIXES)


def length_kind(name: str) -> tuple[int, str] | None:
    """The rank and the unit of a column whose normal name says that it holds lengths."""
    if len(name) <= 40 and name not in ("sample", "frame"):  # these two number the rows
        for rank, unit, pattern in _LENGTHS:
            if re.fullmatch(pattern, name):
                return rank, unit
    return None


def loose_length_unit(name: str) -> str | None:
    """The unit of a column whose name only mentions a length, as ``file_length_s`` does."""
    mention = re.search(r"(?:duration|length|(?<![a-z])(?:dur|len)(?![a-z]))(.*)", normal(name))
    if mention is None:
        return None
    if not mention[1] and "dur" in mention[0]:
        return "seconds"
    return unit_in(mention[1]) or UNSTATED


def unit_in(name: str) -> str | None:
    """The unit with which a normal name ends."""
    kind = length_kind("length_" + name.rpartition("_")[2])
    return kind[1] if kind and kind[1] != UNSTATED else None


def is_label_name(name: str) -> bool:
    """Whether a column is named as one of ids, speakers, classes and the like."""
    name = normal(name)
    if loose_length_unit(name) or TOKEN_LISTS.fullmatch(name):
        return False
    return name in IDS or _NO_LENGTHS.search(name) is not None


def counts_text(name: str) -> bool:
    """Whether a column's name says that it measures a text."""
    return re.search(r"text|target|tgt|label|token|word|char|phon", normal(name)) is not None


def split_role(name: str) -> str | None:
    """``"train"``, ``"dev"`` or ``"test"``, for a name such as ``dev-clean`` or ``et05_real``."""
    words = re.findall("[a-z]+", name.lower())
    return next((role for role, names in _SPLITS.items() if set(names) & set(words)), None)


def is_time_name(name: str) -> bool:
    """Whether a column, or the last step to a nested one, is called a start or an end."""
    name = normal(name.rpartition(".")[2])
    return name == "offset" or _BOUND.fullmatch(name) is not None


def span_columns(names: Collection[str]) -> tuple[str, str, str] | None:
    """The normal names of a start and its end, and their unit. Seconds come before counts."""
    spans = []
    for found in filter(None, map(_BOUND.fullmatch, names)):
        name = found[0]
        unit = next((unit for sign, unit in _STEPS.items() if sign in name), "seconds")
        ends = [name.replace(found[2], word) for word in _ENDS.get(found[2], ())]
        ends += ["end", "end_time", "stop"] if name in ("start", "start_time", "begin") else []
        spans += [(name, end, unit) for end in ends if end in names]
    return min(spans, key=lambda span: span[2] != "seconds", default=None)


def is_known(name: str) -> bool:
    """Whether a normal name is one that headers have."""
    listed = name in (*IDS, *AUDIO, *TEXTS, "offset", "client_id") or name.endswith("_file_name")
    fits = length_kind(name) or _BOUND.fullmatch(name) or TOKEN_LISTS.fullmatch(name)
    return listed or bool(fits)
