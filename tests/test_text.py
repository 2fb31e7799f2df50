"""The one way from a file to its lines."""

import bz2
import codecs
import gzip
import lzma

import pytest

from batching import _text
from batching._text import numbered_lines, open_unpacked

TEXT = "id café\n\n  „x“ 2 \nlast é"
LINES = [(1, "id café"), (3, "  „x“ 2 "), (4, "last é")]
PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "a.z").write_bytes(content)
        return tmp_path / "a.z"

    return save


@pytest.mark.parametrize("pack", PACKERS)
def test_any_encoding_line_end_and_compression(pack, saved):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]:
        for end in ["\n", "\r\n", "\r", "\r\r\n"]:
            content = TEXT.replace("\n", end).encode(encoding)
            assert list(numbered_lines(saved(pack(content)))) == LINES
    with open_unpacked(saved(pack(b"\0\1"))) as file:
        assert file.read() == b"\0\1"


def test_only_line_feeds_end_lines(saved):
    line = "a\rb\u2028c\x0cd\x85e"
    assert list(numbered_lines(saved(f"{line}\nf".encode()))) == [(1, line), (2, "f")]


@pytest.mark.parametrize("gap", [0, 50_000])
@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\x92 \x92 \x81", b"\xc3"])
def test_a_stray_byte_in_utf8_is_an_error_wherever_it_is(stray, gap, saved):
    plain, accent, bad = b"plain\n" * gap, "café\n".encode(), b"a" + stray + b"b\n"
    for before, after in [(plain, plain + accent), (accent + plain, b""), (codecs.BOM_UTF8, b"")]:
        line = before.count(b"\n") + 1
        with pytest.raises(ValueError, match=f"a.z, line {line}: not valid utf-8"):
            list(numbered_lines(saved(before + bad + after)))


@pytest.mark.parametrize("last", ["DÉJÀ  D EY2 JH AA1\n", "café", "„Fuß“" + " für" * 20])
def test_windows_1252_may_show_only_at_the_end(last, saved):
    path = saved(b"WORD  W ER1 D\n" * 30_000 + last.encode("cp1252"))
    assert list(numbered_lines(path))[-1] == (30_001, last.rstrip())


@pytest.mark.parametrize("pack", PACKERS[1:])
def test_a_cut_archive_is_never_half_read(pack, saved):
    packed = pack("".join(f"{i}\n" for i in range(9000)).encode())
    with pytest.raises(ValueError, match="a.z: damaged or cut short"):
        next(numbered_lines(saved(packed[:-40])))


@pytest.mark.parametrize("pack", PACKERS[1:])
def test_endless_lines_are_refused_before_any_is_read(pack, saved, monkeypatch):
    monkeypatch.setattr(_text, "RATIO_FROM", 1 << 18)
    with pytest.raises(ValueError, match="250 times its size"):
        next(numbered_lines(saved(pack(b"1\n" * (1 << 18)))))


@pytest.mark.parametrize("end", [b"", b"\n", b"\r\n"])
def test_the_limit_on_a_line_is_exact(end, saved):
    assert len(list(numbered_lines(saved(b"a\n" + b"b" * 50 + end), max_line=50))) == 2
    with pytest.raises(ValueError, match="line 2: longer than the limit of 50"):
        list(numbered_lines(saved(b"a\n" + b"b" * 51 + end), max_line=50))


def test_an_endless_line_is_refused_without_unpacking_the_rest(saved, monkeypatch):
    monkeypatch.setattr(_text, "_MOST_SEARCHED", 1 << 18)
    cut_short = gzip.compress(b"a" * (1 << 20))[:-8]
    with pytest.raises(ValueError, match="line 1: longer than the limit of 50"):
        next(numbered_lines(saved(cut_short), max_line=50))


def test_binary_and_missing_files(saved, tmp_path):
    with pytest.raises(ValueError, match="line 2: binary data"):
        list(numbered_lines(saved(b"a\nb\xff\0")))
    with pytest.raises(ValueError, match="absent: No such file"):
        list(numbered_lines(tmp_path / "absent"))
