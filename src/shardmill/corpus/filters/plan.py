"""What the corpus flow settles about its filters before its first task."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.corpus.chat.reading import read_dialogue
from shardmill.corpus.chat.template import ChatTemplate
from shardmill.corpus.documents import Documents, Kind, read_documents
from shardmill.corpus.filters.evaluation import EvaluationShard, evaluation_shards
from shardmill.datasets.edits import FILTERED, edited
from shardmill.datasets.user_function import UserFunction, user_function
from shardmill.options.corpus import CorpusOptions
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.workspace import Workspace

EXCLUDED, DUPLICATE, NEAR_DUPLICATE = "excluded", "duplicate", "near_duplicate"


class ShardTexts(NamedTuple):
    """How to read a shard's documents, as the user's function has left them."""

    shard: Shard
    kind: Kind
    text_key: str
    skip: bool
    edits: Receipt | None = None
    # If there is one, the records are conversations.
    chat_template: ChatTemplate | None = None

    def read(self) -> Documents:
        if self.chat_template:
            return read_dialogue(self.shard, self.text_key, self.chat_template, self.skip, self.edits)
        return after_edits(read_documents(self.shard, self.kind, self.text_key, self.skip), self.edits)


def after_edits(documents: Documents, edits: Receipt | None) -> Documents:
    if edits is None:
        return documents
    texts, kept = edited(documents.texts, documents.rows, edits)
    dropped = [(row, FILTERED) for row in documents.rows[~kept].tolist()]
    return Documents(texts.take(kept), documents.rows[kept], documents.broken + dropped)


@dataclass(frozen=True)
class FilterPlan:
    # The filters that are on, in the order in which they apply.
    reasons: list[str] = field(default_factory=list)
    function: UserFunction | None = None
    evaluation: list[EvaluationShard] = field(default_factory=list)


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
