"""Text as editors save it, turned into UTF-8 with LF line ends where it is not that already."""

import codecs
import json
import re
from pathlib import Path

from shardmill.errors import InputError
from shardmill.storage import files

# What `json.detect_encoding` answers for each byte-order mark. Its other answers are guesses, which we do not use.
_MARKED_ENCODINGS = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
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
    if marked := _MARKED_ENCODINGS.get(json.detect_encoding(head)):
        return marked
    if codecs.lookup(fallback).name not in ("utf-8", "utf-8-sig"):
        return "utf-8" if b"\0" not in head and _is_utf8_beyond_ascii(url, size) else fallback
    _refuse_unmarked_utf16(name, head)
    return "utf-8"


def _refuse_unmarked_utf16(name: str, head: bytes) -> None:
    """ASCII text in UTF-16 is also valid UTF-8, so no decoder would object to the NUL after each letter."""
    for order, high, low in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if len(head) >= 8 and high.count(0) > len(high) // 2 and low.count(0) <= len(low) // 10:
            raise InputError(
                f"{name}, line 1: this looks like UTF-16 without a byte-order mark. Pass --encoding utf-16-{order}."
            )


def _is_utf8_beyond_ascii(url: str, size: int) -> bool:
    try:
        is_ascii = [text.isascii() for text in codecs.iterdecode(files.read_blocks(url, 0, size), "utf-8")]
    except UnicodeDecodeError:
        return False
    return not all(is_ascii)


def ends_lines_with_cr(url: str, size: int, head: bytes, search_limit: int) -> bool:
    """True for CR throughout. One LF makes every lone CR text."""
    if b"\n" in head:
        return False
    has_cr, searched = False, 0
    for block in files.read_blocks(url, 0, size):
        has_cr, searched = has_cr or b"\r" in block, searched + len(block)
        if b"\n" in block or (searched > search_limit and not has_cr):
            return False
    return has_cr


def cr_to_lf(url: str, size: int, target: Path) -> None:
    with target.open("wb") as stream:
        for block in files.read_blocks(url, 0, size):
            stream.write(block.replace(b"\r", b"\n"))


def transcode(url: str, size: int, name: str, encoding: str, target: Path) -> None:
    lines = 0
    with target.open("wb") as stream:
        try:
            for text in codecs.iterdecode(files.read_blocks(url, 0, size), encoding):
                stream.write(text.encode())
                lines += text.count("\n")
        except UnicodeError as error:
            line = lines + _line_ends_before(error) + 1
            raise InputError(
                f"{name}, line {line}: not valid {encoding}. Name the right encoding with --encoding."
            ) from None


def _line_ends_before(error: UnicodeError) -> int:
    if not isinstance(error, UnicodeDecodeError):
        return 0
    # Only the wide encodings can hold the byte of LF inside another character.
    encoding = error.encoding if error.encoding.startswith("utf") else "latin-1"
    return error.object[: error.start].decode(encoding, "replace").count("\n")
