"""Cutting a stream of text into blocks of whole lines, so that its size does not matter."""

from collections.abc import Iterator
from typing import IO

from tsad_common.errors import InputError

BLOCK_BYTES = 1 << 24
LONGEST_LINE = 1 << 20
"""Bytes. The most channels that a model takes fill about a twentieth of it."""

_LINES_TO_A_CELL = 200


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    """The blocks that are not blank. They hold whole lines and, if possible, whole quoted cells."""
    rest = b""
    while more := stream.read(BLOCK_BYTES):
        block = b"".join([rest, more, stream.readline(LONGEST_LINE + 2)])
        require_short_lines(block)
        end = _end_of_rows(block) if len(more) >= BLOCK_BYTES else len(block)
        block, rest = block[:end], block[end:]
        if block and not block.isspace():
            yield block
    if rest.strip():
        yield rest


def require_short_lines(text: bytes) -> None:
    """Refuse `text` if one of its lines is over the limit."""
    start = 0
    while len(text) - start > LONGEST_LINE:
        if not (start := _after_last_line(text, start, start + LONGEST_LINE + 1)):
            raise InputError(
                f"A line is longer than the limit of {LONGEST_LINE >> 20} MiB. Each line must hold "
                "the readings of one moment."
            )


def _end_of_rows(block: bytes) -> int:
    end = whole_lines = _after_last_line(block, 0, len(block))
    quoted = b'"' in block and block.count(b'"', 0, end) % 2
    for _ in range(_LINES_TO_A_CELL):
        if not quoted:
            return end
        earlier = _after_last_line(block, 0, max(end - 1, 0))
        quoted, end = quoted ^ block.count(b'"', earlier, end) % 2, earlier
        if whole_lines - end > LONGEST_LINE:
            break
    return whole_lines


def _after_last_line(text: bytes, start: int, stop: int) -> int:
    """Where the last line that ends between `start` and `stop` does so; 0 if none does."""
    return text.rfind(b"\n", start, stop) + 1 or text.rfind(b"\r", start, stop) + 1
