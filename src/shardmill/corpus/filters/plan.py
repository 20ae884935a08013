"""What the corpus flow settles about its filters before its first task."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardmill.corpus.chat.reading import read_dialogue
from shardmill.corpus.chat.template import ChatTemplate
from shardmill.corpus.documents import Documents, Kind, read_documents
from shardmill.datasets.edits import FILTERED, edited
from shardmill.datasets.user_function import UserFunction, user_function
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Workspace
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.shards import Shard

EXCLUDED, DUPLICATE, NEAR_DUPLICATE = "excluded", "duplicate", "near_duplicate"
Shards = list[tuple[Shard, Kind]]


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
            return read_dialogue(self.shard, self.text_key, self.chat_template, self.skip)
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
    evaluation: list[ShardTexts] = field(default_factory=list)


def plan_filters(
    space: Workspace[CorpusOptions], shards_of: Callable[[Workspace[CorpusOptions], list[str]], Shards]
) -> FilterPlan:
    options = space.options
    chosen = {
        FILTERED: options.filter,
        EXCLUDED: options.exclude,
        DUPLICATE: options.dedup,
        NEAR_DUPLICATE: options.near_dedup,
    }
    evaluation = []
    if options.exclude:
        # Evaluation sets have a field and formats of their own, and may well mix splits.
        key, own_space = options.exclude_key or options.text_key, copy(space)
        own_space.options = replace(options, text_key=key, input_format="auto", chat_key="", chat_template="")
        own_space.findings = []
        try:
            evaluation = [ShardTexts(*each, key, skip=False) for each in shards_of(own_space, options.exclude)]
        except InputError as error:
            raise in_evaluation_set(error) from None
    reasons = [reason for reason, is_on in chosen.items() if is_on]
    return FilterPlan(reasons, user_function(options.filter, ["text"]), evaluation)


def in_evaluation_set(error: InputError) -> InputError:
    return InputError(
        f"{error} (This is an --exclude file: name its text field with --exclude_key. "
        "--on_error skip does not apply to it.)"
    )
