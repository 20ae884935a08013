"""The two ways a run fails. Each takes one message, so that it survives pickling from a worker."""

import re

_URL = re.compile(r"(?P<scheme>\b[a-zA-Z][\w+.-]*://)(?:[^\s/]*@)?(?P<rest>[^\s?]*)(?P<query>\?\S*)?")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Drop the user, password and signed query of every URL in the text."""

    def bare(url: re.Match[str]) -> str:
        query = url["query"] or ""
        return url["scheme"] + url["rest"] + ("" if "=" in query else query)

    return _URL.sub(bare, text)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class ShardmillError(Exception):
    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(printable(redact(message)))


class InputError(ShardmillError):
    """The input or the options are wrong, so a retry cannot help."""

    exit_status = 2


class RunError(ShardmillError):
    """The machine or the store failed, and retries did not help."""


def as_failure(error: Exception) -> ShardmillError:
    """Any exception as one short message."""
    if isinstance(error, ShardmillError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return RunError(f"{where}{error.strerror}. Mend that and run again; finished shards are kept.")
    return RunError(f"{type(error).__name__}: {error}")
