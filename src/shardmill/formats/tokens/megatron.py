"""The layout that Megatron-LM and GPT-NeoX read."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardmill.errors import redact
from shardmill.formats.tokens.base import ItemFacts
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.options.corpus import CorpusOptions
from shardmill.storage.publishing.output import Claim


class Megatron(BinaryFormat):
    """corpus.bin and corpus.idx, for Megatron-LM and GPT-NeoX."""

    stems = ("corpus", "valid")
    flavour = "megatron"
    allows_other_names = stores_labels = stores_documents = needs_separator = True

    def claim(self, stems: Iterable[str], packed: bool = False, labelled: bool = False) -> Claim:
        return replace(super().claim(stems, packed, labelled), trainer="megatron")

    def advice(self, options: CorpusOptions, sets: Mapping[str, ItemFacts], repeats: bool) -> tuple[str, list[str]]:
        if options.copies_a_script:
            return "", []
        training, *valid = (shlex.quote(redact(options.output_prefix + stem)) for stem in sets if sets[stem]["items"])
        if valid:
            return f"pretrain_gpt.py --train-data-path {training} --valid-data-path {valid[0]}", []
        # Where records repeat, Megatron's own --split would put copies of one document on both sides.
        return f"pretrain_gpt.py --data-path {training} --split {'100,0,0' if repeats else '99,1,0'}", []
