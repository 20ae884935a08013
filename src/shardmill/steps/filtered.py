"""The step that --filter adds: a user's function, which is called on one record at a time."""

import inspect
import pickle
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from typing import Any, ClassVar, Self, cast

import numpy as np

from shardmill.errors import Drop, InputError
from shardmill.options.declare import shortened
from shardmill.options.filters import GivenFunction
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import RecordError, Rewrite, step
from shardmill.steps.user_code import USER_ERRORS, UserCode, explained, pickled


@dataclass(frozen=True)
class UserFunction:
    name: str
    # What the function does may depend on any file or library, so only the user can say that it is unchanged.
    version: str
    # New in every run, so that a process which outlives a run loads the function again.
    run_id: str
    # A function that was passed from Python is pickled.
    code: UserCode | bytes

    def fingerprint(self) -> object:
        return self.name, self.version or self.run_id

    def load(self) -> Callable[..., Any]:
        try:
            return _loaded(self)
        except USER_ERRORS as error:
            raise InputError(f"--filter {self.name} cannot be loaded: {explained(error)}.") from None


@lru_cache(maxsize=1)
def _loaded(function: UserFunction) -> Callable[..., Any]:
    code = function.code
    return cast(Callable[..., Any], pickle.loads(code) if isinstance(code, bytes) else code.load())


@step(version=1)
class Filtered(Rewrite[TextBatch]):
    """Your --filter function dropped it."""

    function: UserFunction
    # Whether its one parameter is called `record`. Then it gets the text and the other fields as a dict.
    takes_records: bool = False

    # The function's parameters, and what a replacement must be, for messages.
    parameters: ClassVar[tuple[str, ...]] = ("text",)
    wanted: ClassVar[str] = "a string of valid Unicode"

    @classmethod
    def of(cls, option: str, version: str) -> list[Self]:
        """Nothing without the option. It checks that the function loads, and that it takes the right arguments."""
        if not option:
            if version:
                raise InputError("--filter_version needs --filter.")
            return []
        run_id = uuid.uuid4().hex
        try:
            if isinstance(option, GivenFunction):
                function = UserFunction(str(option), version, run_id, pickled(option.function))
            else:
                code = replace(UserCode.named(option), digest=run_id)
                function = UserFunction(code.name, version, run_id, code)
        except USER_ERRORS as error:
            raise InputError(f"--filter {option} cannot be loaded: {explained(error)}.") from None
        names = []
        try:
            names = list(inspect.signature(function.load()).bind(*cls.parameters).arguments)
        except TypeError as error:
            raise InputError(
                f"--filter {option} must be a function of ({', '.join(cls.parameters)}): {error}."
            ) from None
        except ValueError:
            pass  # Some built-in functions have no signature.
        return [cls(function=function, takes_records=cls is Filtered and names == ["record"])]

    @property
    def is_for_one_run(self) -> bool:
        return not self.function.version

    def rewrite(self, batch: TextBatch) -> TextBatch:
        call, name, kept, reasons = self.function.load(), self.function.name, [], dict[str, list[int]]()
        fields = batch.fields if self.takes_records else repeat(None)
        for row, more, *record in zip(
            batch.rows.tolist(), fields, *(side.as_bytes() for side in batch.sides), strict=False
        ):
            arguments = list(map(self.argument, record))
            try:
                answer = call(*arguments) if more is None else call({**more, "text": arguments[0]})
            except USER_ERRORS as error:
                fault = f"raised {explained(error)}. Fix the function, or have it return False for such a record."
                raise RecordError(row, f"--filter {name} {fault}") from None
            if isinstance(answer, Drop):
                reasons.setdefault(str(answer.reason), []).append(row)
            elif answer is None or isinstance(answer, bool | np.bool_):
                kept += [(row, record)] * bool(answer)
            elif texts := self.replacement(answer):
                kept.append((row, texts))
            else:
                raise RecordError(
                    row,
                    f"--filter {name} returned {shortened(answer)}. Return True to keep the record, "
                    f"False or None to drop it, or {self.wanted} to replace it.",
                )
        return replace(
            TextBatch.of(kept, len(batch.sides)), dropped={why: np.array(rows) for why, rows in reasons.items()}
        )

    def argument(self, side: bytes) -> object:
        return side.decode()

    def replacement(self, answer: object) -> list[bytes] | None:
        """The bytes of each side, or None if the answer is no replacement."""
        texts = [answer] if len(self.parameters) == 1 else answer
        if not isinstance(texts, list | tuple) or len(texts) != len(self.parameters):
            return None
        try:
            return [str.encode(text) for text in texts]
        except (TypeError, UnicodeEncodeError):
            return None


class FilteredPairs(Filtered):
    parameters = ("source", "target")
    wanted = "a pair of strings of valid Unicode"
