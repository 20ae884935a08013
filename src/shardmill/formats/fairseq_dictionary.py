"""fairseq's dictionary: `symbol count` lines, numbered after four special symbols that are not written."""

import re
from collections.abc import Mapping, Sequence
from itertools import count, islice

from shardmill.errors import InputError
from shardmill.storage import files

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

Entries = list[tuple[str, int]]

_LINE = re.compile(r"\s*+(\S++)\s++(-?\d{1,30})(\s+#fairseq:overwrite)?")
_SPACE = re.compile(r"\s")


def name_for(data_set: str) -> str:
    """fairseq-preprocess writes dict.de.txt for train.de-en.de, and dict.txt where there is no language."""
    paired = re.fullmatch(r"[^.]+\.(.+)-(.+)\.(\1|\2)", data_set)
    return f"dict.{paired[3]}.txt" if paired else "dict.txt"


def for_vocabulary(tokens: Sequence[str | None]) -> bytes:
    """A dictionary under which each token from the fifth on keeps its id.

    A symbol must be unique and hold no whitespace, so other tokens, and unused ids, get a stand-in.
    """
    taken = {*SPECIALS, *tokens}
    seen = set(SPECIALS)
    symbols = []
    for number, token in enumerate(tokens[len(SPECIALS) :], len(SPECIALS)):
        if not token or token in seen or _SPACE.search(token):
            token = f"<token_{number}>"
            while token in taken:
                token += "_"
        seen.add(token)
        symbols.append(f"{token} 1\n")
    return "".join(symbols).encode()


def from_counts(counts: Mapping[str, int], threshold: int, size: int, padding_factor: int) -> Entries:
    """By falling count, ties in code-point order. `size` counts the special symbols, and comes before padding."""
    ranked = sorted((item for item in counts.items() if item[0] not in SPECIALS), key=lambda item: (-item[1], item[0]))
    entries = [item for item in ranked[: max(0, size - len(SPECIALS)) if size > 0 else None] if item[1] >= threshold]
    taken = {symbol for symbol, _ in entries}
    fillers = (symbol for number in count() if (symbol := f"madeupword{number:04d}") not in taken)
    missing = -(len(entries) + len(SPECIALS)) % max(1, padding_factor)
    return entries + [(symbol, 0) for symbol in islice(fillers, missing)]


def encode(entries: Entries) -> bytes:
    """A repeated symbol keeps its flag. fairseq drops it, and then cannot load the file that it wrote."""
    seen = set(SPECIALS)
    lines = []
    for symbol, times in entries:
        lines.append(f"{symbol} {times}{' #fairseq:overwrite' if symbol in seen else ''}\n")
        seen.add(symbol)
    return "".join(lines).encode()


def parse(name: str, text: str) -> Entries:
    """A symbol may repeat only where its line ends in fairseq's flag for that. A blank line takes no id."""
    entries: Entries = []
    seen = set(SPECIALS)
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        found = _LINE.fullmatch(line.rstrip())
        if not found:
            raise InputError(f"{name}, line {number}: expected a symbol, a space and a count.")
        if found[1] in seen and not found[3]:
            raise InputError(f"{name}, line {number}: {found[1]} is in the dictionary already. Remove the line.")
        seen.add(found[1])
        entries.append((found[1], int(found[2])))
    return entries


def read(url: str) -> Entries:
    data = files.read_bytes(url)
    try:
        return parse(url, data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{url}, line {line}: not UTF-8.") from None


def ids_of(entries: Entries) -> dict[str, int]:
    return {symbol: number for number, symbol in enumerate([*SPECIALS, *(symbol for symbol, _ in entries)])}
