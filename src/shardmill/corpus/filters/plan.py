"""What the corpus flow settles about its filters before its first task."""

from dataclasses import dataclass, field

from shardmill.corpus.inputs import evaluation_shards
from shardmill.datasets.edits import FILTERED
from shardmill.datasets.user_function import UserFunction, user_function
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import TextShard
from shardmill.storage.workspace import Workspace

EXCLUDED, DUPLICATE, NEAR_DUPLICATE = "excluded", "duplicate", "near_duplicate"


@dataclass(frozen=True)
class FilterPlan:
    # The filters that are on, in the order in which they apply.
    reasons: list[str] = field(default_factory=list)
    function: UserFunction | None = None
    evaluation: list[TextShard] = field(default_factory=list)


def plan_filters(space: Workspace[CorpusOptions]) -> FilterPlan:
    options = space.options
    chosen = {
        FILTERED: options.filter,
        EXCLUDED: options.exclude,
        DUPLICATE: options.dedup,
        NEAR_DUPLICATE: options.near_dedup,
    }
    reasons = [reason for reason, is_on in chosen.items() if is_on]
    function = user_function(options.filter, options.filter_version, ["messages" if options.chat_key else "text"])
    return FilterPlan(reasons, function, evaluation_shards(space))
