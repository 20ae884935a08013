"""The ways a run fails. Each error is made from one message, so that it survives pickling from a worker."""

import errno
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple

# In a chain such as zip://a::https://b, each link is a URL of its own. So is each half of SRC,TRG.
_URL = re.compile(
    r"(?P<scheme>\b[a-zA-Z][\w+.-]*://)(?P<user>[^\s/]*@)?"
    r"(?P<rest>(?:(?!(?:::|,)[\w+.-]+://)[^\s?])*)(?P<query>\?(?:(?!(?:::|,)[\w+.-]+://)\S)*)?"
)
# What stands before an @ without being a credential: an Azure container, or part of a file's name.
_NOT_A_USER = re.compile(r"(abfss?|wasbs?|az)://[a-z0-9$-]{3,63}@|(zip|tar|file|memory)://.*")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Clients of stores and servers, whose errors do not all derive from OSError.
_NETWORK_LIBRARIES = {
    "aiobotocore", "aiohttp", "azure", "botocore", "distributed", "fsspec", "gcsfs", "google",
    "httpcore", "httpx", "paramiko", "s3fs", "urllib3", "websockets",
}  # fmt: skip
# How Python and the dynamic loader say that a limit on the address space has been reached.
_NO_ADDRESS_SPACE = re.compile("can't start new thread|failed to map segment from shared object")
MEMORY_ADVICE = "lower --workers or --shard_size, or raise the memory limit. Finished shards are kept."


def redact(text: str) -> str:
    """Drop the user, password and signed query of every URL in the text."""

    def bare(url: re.Match[str]) -> str:
        query = url["query"] or ""
        start = url["scheme"] + (url["user"] or "")
        return (
            (start if _NOT_A_USER.fullmatch(start) else url["scheme"]) + url["rest"] + ("" if "=" in query else query)
        )

    return _URL.sub(bare, text)


def printable(text: str) -> str:
    """Escape control characters, so that the text is safe to print on a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class ShardmillError(Exception):
    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(printable(redact(message)))


class InputError(ShardmillError):
    """The input or the options are wrong, so a retry cannot help."""

    exit_status = 2


class RunError(ShardmillError):
    """The run failed for a reason other than its input."""


class OutageError(RunError):
    """The machine, the store or the network failed. Another try may succeed."""


class ProgrammingError(RunError):
    """The code is at fault, so a retry cannot help. The message names a file that holds the traceback."""


class VerificationError(RunError):
    """An output failed verification. `faults` has a sentence for each fault, which names its file."""

    faults: tuple[str, ...] = ()


def is_outage(error: BaseException) -> bool:
    """Whether the machine, the store or the network caused this error. Only such an error is retried."""
    if isinstance(error, ShardmillError):
        return isinstance(error, OutageError)
    if isinstance(error, OSError | MemoryError):
        return True
    if any(kind.__module__.partition(".")[0] in _NETWORK_LIBRARIES for kind in type(error).__mro__):
        return True
    return error.__cause__ is not None and is_outage(error.__cause__)


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, ShardmillError):
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    cause = error.__cause__ or error.__context__
    return bool(_NO_ADDRESS_SPACE.search(str(error))) or (cause is not None and _is_out_of_memory(cause))


def _out_of_memory(where: str) -> OutageError:
    return OutageError(f"Memory ran out{where}. To go on, {MEMORY_ADVICE}")


@contextmanager
def naming_memory_errors(work: Callable[[], str]) -> Iterator[None]:
    """A MemoryError says nothing of what was being done."""
    try:
        yield
    except Exception as error:
        if _is_out_of_memory(error):
            raise _out_of_memory(f" {work()}") from None
        raise


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ShardmillError) else f"{type(error).__name__}: {error}"


def as_failure(error: Exception) -> ShardmillError:
    """Any exception as one short message. The traceback of a programming error is saved to a file."""
    if isinstance(error, ShardmillError):
        return error
    if _is_out_of_memory(error):
        return _out_of_memory("")
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return OutageError(f"{where}{error.strerror}. Fix that and run again; finished shards are kept.")
    if is_outage(error):
        return OutageError(describe(error))
    return ProgrammingError(f"{describe(error).rstrip('.')}. This is a bug in the code. {_save_traceback(error)}")


def _save_traceback(error: Exception) -> str:
    """Returns a sentence that says where the traceback is."""
    text = redact("".join(traceback.format_exception(error)))
    try:
        with tempfile.NamedTemporaryFile(prefix="shardmill-traceback-", suffix=".txt", delete=False) as file:
            file.write(printable(text).encode())
    except OSError:
        return f"Its traceback could not be saved:\n{text}"
    return f"Its traceback is in {file.name}"


def how_to_install(extra: str) -> str:
    """With shardmill installed, pip only adds what the extra needs."""
    return f'Install shardmill with its `{extra}` extra: pip install "shardmill[{extra}]"'


def require(extra: str, reason: str, *modules: str) -> None:
    """`reason` is a sentence that says what needs these modules."""
    if not all(map(find_spec, modules)):
        raise InputError(f"{reason} {how_to_install(extra)}")


def require_pyarrow(reason: str) -> None:
    require("parquet", reason, "pyarrow", "pyarrow.parquet")
    import pyarrow.parquet  # noqa: F401


@contextmanager
def arrow_errors_as_bad_input(message: Callable[[Exception], str]) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        # Arrow reports bad data as an OSError, but without the number that real I/O errors have.
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(message(error)) from None


class Drop(NamedTuple):
    """What a --filter function returns to drop a record, and to have the reason listed."""

    reason: str
