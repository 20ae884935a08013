"""Telling the language of a text, with CLD2 or a fastText model. A language is its ISO 639-1 code, if it has one."""

import re
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardmill.errors import InputError, require

UNKNOWN = "un"
# CLD2's own names.
_RENAMED = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "no": "nb"}
_ALIASES = _RENAMED | {"fil": "tl", "zh-Hans": "zh"}
# The identifier often takes these for one another.
_RELATIVES = ("nb nn da", "hr bs sr sr-ME", "ms id", "cs sk", "es gl", "pt gl", "zu xh", "hi bh", "af nl", "bg mk")
# CLD2 refuses a text that has one of these.
_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_REFUSED = re.compile(f"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")


@cache
def _codes() -> dict[str, str]:
    """CLD2's code for each language that it can detect."""
    import pycld2

    detected = set(pycld2.DETECTED_LANGUAGES)
    return {_RENAMED.get(code, code): code for name, code in reversed(pycld2.LANGUAGES) if name in detected}


def usual_code(code: str) -> str:
    """Such as `pt` for `pt_BR` or `por_Latn`."""
    bare = re.split("[-_]", code.strip("_"))[0].lower()
    if len(bare) == 3:
        # Imported only here, since every run of `tlm` loads this module.
        import langcodes

        bare = langcodes.standardize_tag(bare, macro=True) if langcodes.tag_is_valid(bare) else bare
    return _ALIASES.get(bare, bare)


def can_identify(code: str) -> bool:
    return bool(find_spec("pycld2")) and usual_code(code) in _codes()


def known_language(code: str, where: str) -> str:
    """The usual code for one that a user has given."""
    require("clean", f"{where} needs a language identifier.", "pycld2")
    if (found := usual_code(code)) not in _codes():
        known = " ".join(sorted(each for each in _codes() if not each.startswith("xx")))
        raise InputError(f"{where}: the language identifier does not know `{code}`. It knows: {known}.")
    return found


def identify(text: bytes, expected: str = "") -> tuple[str, float]:
    """The main language and its share of the text. A text that is too short to tell is `UNKNOWN`, with 0.

    The `expected` language gets the benefit of the doubt.
    """
    import pycld2

    hint = {"hintLanguage": _codes()[expected], "bestEffort": True} if expected else {}
    try:
        is_reliable, _, found = pycld2.detect(text, isPlainText=True, **hint)
    except pycld2.error:
        is_reliable, _, found = pycld2.detect(_REFUSED.sub(" ", text.decode()), isPlainText=True, **hint)
    _, code, percent, _ = found[0]
    return (_RENAMED.get(code, code), percent / 100) if is_reliable else (UNKNOWN, 0.0)


def foreign_share(text: bytes, expected: str) -> float:
    """The share of the text's main language, or 0 if that is the expected one, is close to it, or is in doubt."""
    language, share = identify(text, expected)
    return 0.0 if is_close(language, expected) else share


@cache
def is_close(language: str, other: str) -> bool:
    return language == other or any({language, other} <= set(group.split()) for group in _RELATIVES)


def fasttext_file(model: Path, where: str) -> Path:
    """A local file, or one of the Hugging Face Hub: `OWNER/NAME` for its model.bin, or `OWNER/NAME/FILE`."""
    require("clean", f"{where} needs fastText.", "fasttext")
    if model.is_file():
        return model.resolve()
    if model.is_absolute() or len(model.parts) < 2 or Path(model.parts[0]).is_dir():
        raise InputError(f"{where}: {model}: no such file.")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("/".join(model.parts[:2]), "/".join(model.parts[2:]) or "model.bin"))
    except Exception as error:  # The Hub's client has no one base class for its errors.
        raise InputError(f"{where}: {model} is neither a file nor on the Hub ({type(error).__name__}).") from None


def fasttext_model(file: Path) -> Any:
    return _loaded(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _loaded(file: Path, _changed: int) -> Any:
    import fasttext

    try:
        return fasttext.FastText._FastText(str(file))
    except ValueError:
        raise InputError(f"{file} is not a fastText model.") from None


def fasttext_labels(file: Path) -> list[str]:
    return [label.removeprefix("__label__") for label in fasttext_model(file).get_labels()]


def fasttext_scores(file: Path, texts: list[str], most: int = -1) -> list[dict[str, float]]:
    """For each text, the probability of its `most` likely labels, the likeliest first."""
    labels, scores = fasttext_model(file).predict([text.replace("\n", " ") for text in texts], k=most)
    return [
        {label.removeprefix("__label__"): float(score) for label, score in zip(*each, strict=True)}
        for each in zip(labels, scores, strict=True)
    ]
