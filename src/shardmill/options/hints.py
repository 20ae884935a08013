"""The name that the user meant, where there is little doubt. A wrong hint is worse than none."""

from collections.abc import Collection

# What another flow, or a tool that shardmill replaces, calls the same option.
_SYNONYMS = {
    "jsonkeys": "text_key",
    "jsonlkeys": "text_key",
    "destdir": "output",
    "outputdir": "output",
    "numworkers": "workers",
    "o": "output",
    "output": "h5_prefix",
    "tokenizer": "model_name",
    "modelname": "tokenizer",
}


def suggestion(key: str, known: Collection[str], dashes: str = "") -> str:
    typed = _letters(key)
    candidates = (
        [name for name in known if _letters(name) == typed or name == _SYNONYMS.get(typed)]
        or [name for name in known if _one_typo_apart(typed, _letters(name))]
        or [name for name in known if len(typed) > 3 and _letters(name).startswith(typed)]
    )
    return f" Did you mean {dashes}{candidates[0]}?" if len(candidates) == 1 else ""


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _one_typo_apart(typed: str, name: str) -> bool:
    """Whether one letter is missing, extra, wrong or out of place."""
    return abs(len(typed) - len(name)) <= 1 and not _with_one_letter_removed(typed).isdisjoint(
        _with_one_letter_removed(name)
    )


def _with_one_letter_removed(word: str) -> set[str]:
    """Includes the word itself."""
    return {word[:at] + word[at + 1 :] for at in range(len(word) + 1)}
