"""The recipe `fineweb`."""

from collections.abc import Sequence
from dataclasses import field

from shardmill.steps.base import Step, settled_in_turn, step
from shardmill.steps.text.c4 import C4
from shardmill.steps.text.fineweb_quality import FinewebQuality
from shardmill.steps.text.gopher_quality import GopherQuality
from shardmill.steps.text.gopher_repetition import GopherRepetition
from shardmill.steps.text.language import Language
from shardmill.steps.text.near_duplicate import NearDuplicate
from shardmill.steps.text.pii import Pii


@step(version=1)
class Fineweb(Step):
    """Stands for language, gopher_repetition, gopher_quality, c4 without terminal_punctuation, fineweb_quality,
    near_duplicate and pii.
    """

    languages: tuple[str, ...] = field(default=("en",), metadata={"key": "keep"})

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        quality = GopherRepetition(), GopherQuality(), C4(terminal_punctuation=False), FinewebQuality()
        return settled_in_turn([Language(languages=self.languages), *quality, NearDuplicate(), Pii()], earlier)
