"""Text as editors save it, turned into UTF-8 with LF line ends where it is not that already."""

import codecs
import re
from pathlib import Path

from shardmill.errors import InputError
from shardmill.storage import files

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as text",
    rb"(?s).{257}ustar(\x00| {2}\x00)": "a tar archive. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


def encoding_of(url: str, size: int, name: str, head: bytes, fallback: str) -> str:
    """A byte-order mark decides. `fallback` is for the files that are not evidently UTF-8."""
    for magic, what in _NOT_TEXT.items():
        if re.match(magic, head):
            raise InputError(f"{name} is {what}.")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if codecs.lookup(fallback).name not in ("utf-8", "utf-8-sig"):
        return "utf-8" if b"\0" not in head and _is_utf8_beyond_ascii(url, size) else fallback
    for order, zeros, others in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if len(head) >= 8 and zeros.count(0) > len(zeros) // 2 and others.count(0) < len(others) // 10 + 1:
            raise InputError(
                f"{name}, line 1: this looks like UTF-16 without a byte-order mark. Pass --encoding utf-16-{order}."
            )
    return "utf-8"


def _is_utf8_beyond_ascii(url: str, size: int) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        plain = [decoder.decode(block).isascii() for block in files.read_blocks(url, 0, size)]
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return not all(plain)


def ends_lines_with_cr(url: str, size: int, head: bytes, search_limit: int) -> bool:
    """True for CR throughout. One LF makes every lone CR text."""
    if b"\n" in head:
        return False
    has_cr = False
    for block in files.read_blocks(url, 0, min(size, search_limit)):
        if b"\n" in block:
            return False
        has_cr = has_cr or b"\r" in block
    return has_cr


def cr_to_lf(url: str, size: int, target: Path) -> None:
    with target.open("wb") as stream:
        for block in files.read_blocks(url, 0, size):
            stream.write(block.replace(b"\r", b"\n"))


def transcode(url: str, size: int, name: str, encoding: str, target: Path) -> None:
    decoder = codecs.getincrementaldecoder(encoding)()
    lines = 0
    with target.open("wb") as stream:
        for offset in range(0, size, files.STREAM_BLOCK):
            stop = min(offset + files.STREAM_BLOCK, size)
            try:
                text = decoder.decode(files.read_range(url, offset, stop), final=stop == size)
            except UnicodeError as error:
                line = lines + _line_ends_before(error) + 1
                raise InputError(
                    f"{name}, line {line}: not valid {encoding}. Name the right encoding with --encoding."
                ) from None
            lines += text.count("\n")
            stream.write(text.encode())


def _line_ends_before(error: UnicodeError) -> int:
    if not isinstance(error, UnicodeDecodeError):
        return 0
    # Only the wide encodings can hold the byte of LF inside another character.
    encoding = error.encoding if error.encoding.startswith("utf") else "latin-1"
    return error.object[: error.start].decode(encoding, "replace").count("\n")
