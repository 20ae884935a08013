"""The files that each format has."""

import re
from collections.abc import Mapping, Sequence

from shardmill.datasets.infoxlm import TRAINING_STEM
from shardmill.datasets.parts import PartFacts, sets_with_items
from shardmill.formats.indexed import Flavour
from shardmill.formats.token_sets import LABELS_SUFFIX
from shardmill.options.corpus import CorpusOptions
from shardmill.steps.drops import ANY_REASON, Listings, listing_files, listing_pattern
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.publishing.output import Claim

DICTIONARY_FILE = "dict.txt"
# The stems of the training set and of the validation set.
_STEMS = {
    "megatron": ("corpus", "valid"),
    "jsonl": ("corpus", "valid"),
    "fairseq": ("train", "valid"),
    "parquet": ("train", "valid"),
    "nanogpt": ("train", "val"),
    "infoxlm": (TRAINING_STEM, "valid.0"),
}
# The formats that have an .idx file. nanoGPT ignores it, but without it nothing could tell the items apart.
INDEX_FLAVOURS: dict[str, Flavour] = {
    "megatron": "megatron",
    "fairseq": "fairseq",
    "infoxlm": "fairseq",
    "nanogpt": "fairseq",
}
# By the name of a part, the suffix of the file that such parts are joined into.
_SUFFIXES = {"bin": "bin", "jsonl": "jsonl", "pieces": "doclens"}


def set_stems(options: CorpusOptions) -> list[str]:
    training, validation = _STEMS[options.format]
    return [options.name or training, validation][: 2 if options.valid_fraction or options.format == "nanogpt" else 1]


def labels_stem(stem: str) -> str:
    """Of the second .bin and .idx, which hold the labels of a set of conversations."""
    return stem + LABELS_SUFFIX


def corpus_claim(options: CorpusOptions, vocabulary_file: str) -> Claim:
    stems = set_stems(options)
    stem = "|".join(each.replace(".", r"\.") for each in stems)
    further = (f"|{re.escape(vocabulary_file)}" if vocabulary_file else "") + listing_pattern(ANY_REASON)
    if options.format == "parquet":
        return Claim(rf"({stem})/\d+\.parquet{further}", loads=r"(train|valid)/.*\.parquet", folders=_STEMS["parquet"])
    suffixes = "jsonl" if options.format == "jsonl" else "bin|idx"
    if options.pack != "none":
        suffixes += "|doclens"
    writes = rf"({stem})\.({suffixes}){further}"
    if options.format == "megatron":
        if options.chat_key:
            writes += rf"|({stem}){LABELS_SUFFIX}\.(bin|idx)"
        return Claim(writes, trainer="megatron")
    # fairseq goes on to train1, train2 and so on.
    return Claim(writes, loads=r"train\d+\.(bin|idx)") if options.format == "fairseq" else Claim(writes)


def corpus_files(
    sets: Mapping[str, Sequence[Receipt[PartFacts]]],
    indexes: Mapping[str, Receipt],
    vocabulary: Mapping[str, Receipt],
    listings: Listings,
) -> Files:
    files = listing_files(listings)
    for stem, parts in sets_with_items(sets).items():
        if "parquet" in parts[0].blobs:
            filled = [part for part in parts if part.facts["items"]]
            # As wide as the last number, so that the names sort in the order of the items.
            width = max(5, len(str(len(filled) - 1)))
            files |= {f"{stem}/{n:0{width}}.parquet": [part.blobs["parquet"]] for n, part in enumerate(filled)}
        for name, suffix in _SUFFIXES.items():
            if name in parts[0].blobs:
                files[f"{stem}.{suffix}"] = [part.blobs[name] for part in parts]
        if stem in indexes:
            files[f"{stem}.idx"] = [indexes[stem].blobs["idx"]]
        if (labels := labels_stem(stem)) in indexes:
            files[f"{labels}.bin"] = [part.blobs["labels"] for part in parts]
            files[f"{labels}.idx"] = [indexes[labels].blobs["idx"]]
    return files | {name: list(receipt.blobs.values()) for name, receipt in vocabulary.items()}
