"""The stages of the corpus flow that only conversations need."""

from collections.abc import Mapping, Sequence

from shardmill.arrange.records import MASK
from shardmill.corpus.chat.masks import ANSWER_ENDS, labelled_tokens
from shardmill.corpus.chat.reading import UNWANTED, read_conversations
from shardmill.corpus.chat.template import ChatTemplate
from shardmill.corpus.facts import TokenFacts
from shardmill.corpus.items import store_tokenized
from shardmill.corpus.layout import labels_stem
from shardmill.datasets.parts import PartFacts, part_totals
from shardmill.datasets.writing import LABEL_DTYPE
from shardmill.formats.indexed import write_index
from shardmill.options.common import Engine
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.threads import read_ahead
from shardmill.text.frozen import FrozenTokenizer


@stage(version=4)
def tokenize_chat(
    sink: Sink,
    shard: Shard,
    key: str,
    template: ChatTemplate,
    skip: bool,
    tokenizer: FrozenTokenizer,
    engine: Engine,
    edits: Receipt | None = None,
) -> TokenFacts:
    """In: a shard of conversations. Out: what `tokenize` gives, and a mask of the assistant's tokens."""
    conversations = read_conversations(shard, key, template, skip, edits)
    documents, labelled = conversations.documents, labelled_tokens(conversations, tokenizer, engine)
    sink.array(MASK, labelled.mask)
    sink.array(ANSWER_ENDS, labelled.answer_ends)
    return {
        **store_tokenized(sink, documents, labelled.encoded, tokenizer.vocab_size, broken=conversations.broken),
        "first_broken": [row for row, reason in conversations.broken if reason != UNWANTED][:1],
    }


def index_label_sets(run: Run, sets: Mapping[str, Sequence[Receipt[PartFacts]]]) -> dict[str, Receipt]:
    """In: the parts of several sets. Out: an index for each set that has a .bin file of labels."""
    labelled = {labels_stem(stem): parts for stem, parts in sets.items() if "labels" in parts[0].blobs}
    indexes = run.each(index_labels(parts) for parts in labelled.values())
    return dict(zip(labelled, indexes, strict=True))


@stage(version=1, batch=8, publishes=True)
def index_labels(sink: Sink, parts: Sequence[Receipt[PartFacts]]) -> NoFacts:
    """In: the lengths of the items of one set. Out: the .idx file of its labels."""
    with sink.part_path("idx") as path, path.open("wb") as stream:
        sizes = read_ahead(lambda part: part["sizes"], parts)
        write_index(stream, sizes, part_totals(parts)["items"], "megatron", LABEL_DTYPE)
    return {}
