"""The one way from a file to its lines."""

import bz2
import gzip
import lzma

import pytest

from batching import _text
from batching._text import numbered_lines

TEXT = "id café\n\n  „x“ 2 \nlast é"
LINES = [(1, "id café"), (3, "  „x“ 2 "), (4, "last é")]
PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def saved(tmp_path):
    """The suffix is wrong for most contents, and must not matter."""

    def save(content):
        (tmp_path / "a.gz").write_bytes(content)
        return tmp_path / "a.gz"

    return save


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_unicode_needs_no_option(pack, end, saved):
    text = TEXT.replace("\n", end)
    marked = [("\ufeff" + text).encode(form) for form in ("utf-8", "utf-16-le", "utf-16-be")]
    for content in [text.encode(), *marked]:
        assert list(numbered_lines(saved(pack(content)))) == LINES


@pytest.mark.parametrize("pack", PACKERS[:2])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_another_encoding_is_asked_for_and_read(pack, encoding, saved):
    path = saved(pack(TEXT.encode(encoding)))
    with pytest.raises(ValueError, match=f"a.gz, line 1: .*--encoding.*{encoding}"):
        list(numbered_lines(path))
    assert list(numbered_lines(path, encoding=encoding)) == LINES


def test_a_byte_order_mark_overrules_the_named_encoding(saved):
    assert list(numbered_lines(saved(TEXT.encode("utf-8-sig")), encoding="cp1252")) == LINES


def test_what_a_text_says_of_its_encoding_is_text(saved):
    line = "<meta charset='utf-16'> café"
    assert list(numbered_lines(saved(line.encode()))) == [(1, line)]


def test_other_separators_of_unicode_end_no_line(saved):
    line = "b\u2028c\x0cd\x85e"
    assert list(numbered_lines(saved(f"{line}\nf".encode()))) == [(1, line), (2, "f")]


@pytest.mark.parametrize("gap", [0, 50_000])
@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\xc3"])
def test_a_stray_byte_in_utf8_is_an_error_wherever_it_is(stray, gap, saved):
    plain = b"plain\n" * gap
    with pytest.raises(ValueError, match=f"a.gz, line {gap + 1}: not valid utf-8"):
        list(numbered_lines(saved(plain + b"a" + stray + b"b\n" + plain)))


@pytest.mark.parametrize("pack", PACKERS[1:])
def test_a_cut_archive_is_never_half_read(pack, saved):
    packed = pack("".join(f"{i}\n" for i in range(9000)).encode())
    with pytest.raises(ValueError, match="a.gz: damaged or cut short"):
        next(numbered_lines(saved(packed[:-40])))


@pytest.mark.parametrize("pack", PACKERS[1:])
def test_endless_lines_are_refused_before_any_is_read(pack, saved, monkeypatch):
    monkeypatch.setattr(_text, "RATIO_FROM", 1 << 18)
    with pytest.raises(ValueError, match="250 times its size"):
        next(numbered_lines(saved(pack(b"1\n" * (1 << 19)))))


@pytest.mark.parametrize("end", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize("before", [b"", b"a\n"])
def test_the_limit_on_a_line_is_exact(before, end, saved):
    limit = _text.BLOCK
    *_, (number, line) = numbered_lines(saved(before + b"b" * limit + end), max_line=limit)
    assert len(line) == limit
    with pytest.raises(ValueError, match=f"line {number}: longer than the limit of 65,536"):
        list(numbered_lines(saved(before + b"b" * (limit + 1) + end), max_line=limit))


def test_binary_and_missing_files(saved, tmp_path):
    with pytest.raises(ValueError, match="line 2: binary data"):
        list(numbered_lines(saved(b"a\nb\xff\0")))
    with pytest.raises(ValueError, match="absent: No such file"):
        list(numbered_lines(tmp_path / "absent"))
