"""Records that cannot be read. They end the run, or are skipped and counted."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shardmill.errors import InputError
from shardmill.storage.inputs.lines import not_utf8

REASONS = ("malformed", "no_text", "lone_surrogate", "not_utf8")
SKIP = "Fix it, or pass --on_error skip."


class BrokenRecord(Exception):
    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


@dataclass
class Faults:
    where: Callable[[int], str]
    skip: bool
    # The row and reason of each record that was skipped.
    broken: list[tuple[int, str]] = field(default_factory=list)

    def add(self, row: int, fault: BrokenRecord) -> None:
        if not self.skip:
            raise InputError(f"{self.where(row)}: {fault}") from None
        self.broken.append((row, fault.reason))


def skip_warning(first_place: str) -> str:
    return f"Broken records were skipped. The first is at {first_place}."


def decoded(data: bytes, explain: Callable[[int], str] = not_utf8) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise BrokenRecord("not_utf8", explain(data[error.start])) from None


def not_utf8_in_binary(byte: int) -> str:
    """--encoding does not apply to Parquet or Arrow."""
    return f"byte 0x{byte:02x} is not UTF-8. {SKIP}"
