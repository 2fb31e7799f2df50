"""Formats that are recognised only to be refused by name, with the way forward."""

from __future__ import annotations

import re

from ..errors import CorpusError
from ..source import Source

_EXPORT = "export it as a table with the columns start and end"
# By how the text begins.
_REFUSALS = {
    r'File type = "ooTextFile|"Praat chronological': "a Praat TextGrid, which is not read; in "
    "Praat, choose Down to Table and save that as a tab-separated file",
    r"<\?xml|<!(?i:doctype)|<html|<\w+ [\w:]+=": f"XML or HTML, which is not read; {_EXPORT}",
    r"\[Script Info\]": "SubStation Alpha subtitles, which are not read; convert them to SRT",
    r"@\S.*\n[A-Za-z]+\n\+": "FASTQ; name the .fai index that `samtools fqidx` writes for it",
    r"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
}


def refuse_known(source: Source) -> None:
    """Raise if the file is in one of these formats."""
    for sign, what in _REFUSALS.items():
        if re.match(sign, source.start):
            raise CorpusError(f"{source.path}: this seems to be {what}")
