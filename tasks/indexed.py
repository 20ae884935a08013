"""The stages shared by all flows that write .bin and .idx files."""

from collections.abc import Mapping, Sequence

from shardmill.datasets.parts import PartFacts, part_totals
from shardmill.datasets.tokenizer_plan import fairseq_dictionary_of
from shardmill.formats.indexed import Flavour, write_index
from shardmill.runtime.run import Key, Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.threads import read_ahead
from shardmill.text.frozen import FrozenTokenizer


def index_sets(run: Run, sets: Mapping[Key, Sequence[Receipt[PartFacts]]], flavour: Flavour) -> Mapping[Key, Receipt]:
    """In: the parts of several data sets. Out: an index of each set."""
    indexes = run.each(index(parts, flavour) for parts in sets.values())
    return dict(zip(sets, indexes, strict=True))


@stage(version=2, batch=8, publishes=True)
def index(sink: Sink, parts: Sequence[Receipt[PartFacts]], flavour: Flavour) -> NoFacts:
    """In: the lengths of the items in all parts of one .bin file. Out: its .idx file."""
    with sink.part_path("idx") as path, path.open("wb") as stream:
        sizes = read_ahead(lambda part: part["sizes"], parts)
        documents = (part["items_per_document"] for part in parts) if "items_per_document" in parts[0].blobs else None
        write_index(stream, sizes, part_totals(parts)["items"], flavour, parts[0].facts["dtype"], documents)
    return {}


@stage(version=1, publishes=True)
def dictionary(sink: Sink, tokenizer: FrozenTokenizer) -> NoFacts:
    """In: a tokenizer. Out: the fairseq dictionary that gives its tokens the same ids."""
    sink.part("txt", fairseq_dictionary_of(tokenizer))
    return {}
