"""The languages of each source of pairs, and the check that its sides are in them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardmill.errors import InputError
from shardmill.options.tlm import TlmOptions
from shardmill.readers.text.base import TextShard
from shardmill.steps.base import Step
from shardmill.storage.workspace import Workspace
from shardmill.text.languages import UNKNOWN, can_identify, identify, is_close, known_language, usual_code

_CHECKED_ROWS = 2000
_FEWEST_CLEAR = 5
_SIDES = ("source", "target")


def checked_languages(
    space: Workspace[TlmOptions], name: str, shards: Sequence[TextShard], steps: Sequence[Step]
) -> tuple[str, ...]:
    """As the identifier calls them. Without a step that needs them, one that it does not know is only a name."""
    options, codes = space.options, space.options.languages_of(name)
    if needing := [step.name for step in steps if step.reads_languages]:
        if not codes:
            raise InputError(
                f"The step `{needing[0]}` needs --languages, such as `en de`, or sources named like en-de."
            )
        for code in codes:
            known_language(code, "--languages")
    space.warnings += [
        f"The side `{code}` was not checked: the identifier does not know it, or the `clean` extra is missing."
        for code in options.languages
        if not can_identify(code)
    ]
    if any(map(can_identify, codes)) and not options.legacy:
        _check_sides(shards, codes)
    return tuple(map(usual_code, codes))


def _check_sides(shards: Sequence[TextShard], codes: Sequence[str]) -> None:
    """On the first rows of the source. A crawl has many stray pairs, so only a majority counts."""
    shard = shards[0]._replace(skip=True, only=tuple(range(_CHECKED_ROWS)))
    batch, expected = shard.read(), list(map(usual_code, codes))
    for number, side in enumerate(batch.sides):
        found = np.array([identify(text)[0] for text in side.as_bytes()])
        clear = Counter(found[found != UNKNOWN].tolist())
        if clear.total() < _FEWEST_CLEAR or not can_identify(codes[number]):
            continue
        [(language, count)] = clear.most_common(1)
        if count > len(found) / 2 and not is_close(language, expected[number]):
            place = shard.reader.where(shard.inputs[-number], int(batch.rows[np.argmax(found == language)]))
            order = " The sides may be in the other order." * is_close(language, expected[1 - number])
            raise InputError(
                f"{place}: the {_SIDES[number]} is in `{language}`, as in {count:,} of the first {len(found):,} pairs, "
                f"but should be in `{codes[number]}`. Check the inputs, any --columns, and the languages.{order}"
            )
    for each in shard.inputs:
        each.release()
