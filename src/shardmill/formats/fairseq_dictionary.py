"""fairseq's dictionary: `symbol count` lines, numbered after four special symbols that are not written."""

import re
from collections.abc import Sequence

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

_SPACE = re.compile(r"\s")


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
