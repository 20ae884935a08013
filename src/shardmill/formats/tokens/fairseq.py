"""The layout that fairseq reads."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import BOS, EOS, PAD, UNK
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.ragged import Array
from shardmill.storage.publishing.output import Claim
from shardmill.text.table_cache import Tables, cached_tables

if TYPE_CHECKING:
    from shardmill.text.frozen import FrozenTokenizer


class Fairseq(BinaryFormat):
    """train.bin, train.idx and dict.txt, for fairseq's language models."""

    needs_separator = True

    def for_tokenizer(self, tokenizer: "FrozenTokenizer", warnings: list[str]) -> Self:
        fitted = super().for_tokenizer(tokenizer, warnings)
        if _starts_like_a_dictionary(tokenizer):
            return replace(fitted, vocabulary_file="dict.txt")
        warnings.append(
            f"No dict.txt is written: the first four ids of {tokenizer.name} are not fairseq's <s> <pad> </s> <unk>."
        )
        return fitted

    def vocabulary(self, tokenizer: "FrozenTokenizer") -> Array:
        """It is kept with the tokenizer's tables, since XLM-R's takes longer to make than a small job does."""

        def build() -> Tables:
            return {"bytes": np.frombuffer(fairseq_dictionary.for_vocabulary(tokenizer.tokens()), np.uint8)}

        return cached_tables(f"{tokenizer.digest}.v1.dictionary", build)["bytes"]

    def claim(self, stems: Iterable[str], packed: bool = False, labelled: bool = False) -> Claim:
        # fairseq goes on to train1, train2 and so on.
        return replace(super().claim(stems, packed, labelled), loads=r"train\d+\.(bin|idx)")


def _starts_like_a_dictionary(tokenizer: "FrozenTokenizer") -> bool:
    roles = [
        (BOS, "<s>", (tokenizer.bos_id, tokenizer.cls_id)),
        (PAD, "<pad>", (tokenizer.pad_id,)),
        (EOS, "</s>", (tokenizer.eos_id, tokenizer.sep_id)),
        (UNK, "<unk>", (tokenizer.unk_id,)),
    ]
    return all(wanted in role_ids or tokenizer.token_id(token) == wanted for wanted, token, role_ids in roles)
