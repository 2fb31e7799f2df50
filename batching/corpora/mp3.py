"""MP3 files that do not state their length, which libsndfile guesses from the first frame."""

import io
import re
from typing import BinaryIO

_MPEG_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)  # kbit/s
_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef].", re.DOTALL)


def with_stated_length(file: BinaryIO, rate: int) -> io.BytesIO | None:
    """The audio behind a Xing frame that gives its count of frames; None if it has one."""
    while (start := file.read(200)).startswith(b"ID3"):
        size = sum(byte << 7 * i for i, byte in enumerate(start[9:5:-1]))
        file.seek(10 + size - len(start), io.SEEK_CUR)
    if re.search(b"Xing|Info", start) or not (first := _HEADER.search(data := start + file.read())):
        return None
    _, version, coding, mode = first[0]
    bit_rates, scale = (_MPEG_1, 144_000) if rate >= 32000 else (_MPEG_2, 72_000)
    count, end = 0, 0
    while frame := _HEADER.search(data, end):
        end = frame.start() + 1
        if frame[0][1] == version and frame[0][2] & 0x0C == coding & 0x0C:  # else part of a tag
            end += scale * bit_rates[frame[0][2] >> 4] // rate + (frame[0][2] >> 1 & 1) - 1
            count += end <= len(data)
    side_information = ((17, 9), (32, 17))[rate >= 32000][mode >> 6 == 3]
    xing = bytes([0xFF, version | 1, 0x90 | coding & 0x0C, mode]) + bytes(side_information)
    xing += b"Xing\0\0\0\1" + count.to_bytes(4, "big")
    return io.BytesIO(xing.ljust(scale * bit_rates[9] // rate, b"\0") + data[first.start() :])
