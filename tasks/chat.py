"""The stages of the corpus flow that only conversations need."""

from shardmill.arrange.records import MASK
from shardmill.corpus.chat.masks import ANSWER_ENDS, labelled_tokens
from shardmill.corpus.chat.reading import UNWANTED, read_conversations
from shardmill.corpus.chat.template import ChatTemplate
from shardmill.corpus.facts import TokenFacts
from shardmill.corpus.items import store_tokenized
from shardmill.options.common import Engine
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Shard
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
