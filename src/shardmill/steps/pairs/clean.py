"""The recipe `clean`."""

from collections.abc import Sequence

from shardmill.steps.base import Step, step
from shardmill.steps.pairs.alignment import Alignment
from shardmill.steps.pairs.copied import Copied
from shardmill.steps.pairs.language import Language
from shardmill.steps.pairs.length import Length, Ratio
from shardmill.steps.pairs.near_duplicates import NearDuplicates
from shardmill.steps.pairs.noise import Noise
from shardmill.steps.pairs.numbers import Numbers

_STRICT = Ratio(max=1.27), Language(max_other_side=-0.2, max_accented_words=0), Numbers(max_unmatched_per_word=0)


@step(version=1)
class Clean(Step):
    """Stands for length, ratio, language, copied, numbers, noise, alignment and near_duplicates.

    `strict` removes more bad pairs, and loses more good ones.
    """

    strict: bool = False

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        ratio, language, numbers = _STRICT if self.strict else (Ratio(), Language(), Numbers())
        return [Length(), ratio, language, Copied(), numbers, Noise(), Alignment(), NearDuplicates()]
