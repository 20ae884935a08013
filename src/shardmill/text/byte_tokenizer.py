"""The `bytes` tokenizer as a transformers tokenizer. Importing this loads transformers."""

import json
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from shardmill.text.byte_vocabulary import BYTE_ROLES, BYTE_TOKENS, BYTE_VOCAB_SIZE, byte_spec, decode_utf8

# transformers counts names, so the ids that no byte uses need them too.
_TOKENS = [*BYTE_TOKENS, *(f"<unused{index}>" for index in range(len(BYTE_TOKENS), BYTE_VOCAB_SIZE))]


class ByteTokenizer(PreTrainedTokenizerFast):
    """Ids are UTF-8 bytes, and nothing is added. A text that spells a special token is bytes like any other."""

    def __init__(self, **options: Any) -> None:
        if not (options.get("tokenizer_file") or options.get("tokenizer_object")):
            options["tokenizer_object"] = Tokenizer.from_str(json.dumps(byte_spec(_TOKENS)))
        roles = {f"{role}_token": BYTE_TOKENS[byte] for role, byte in BYTE_ROLES.items()}
        super().__init__(**(roles | {"split_special_tokens": True} | options))  # type: ignore[no-untyped-call]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        ids = map(self.backend_tokenizer.token_to_id, tokens)
        return self._decode([BYTE_ROLES["unk"] if index is None else index for index in ids])

    def _decode(
        self,
        token_ids: int | list[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **_: Any,
    ) -> str:
        """The backend's decoder would lose a whole run of non-ASCII text to one invalid byte. Spaces always stay."""
        skipped = set(self.all_special_ids) if skip_special_tokens else set()
        ids = [index for index in ([token_ids] if isinstance(token_ids, int) else token_ids) if index not in skipped]
        return "".join(
            "".join(self.backend_tokenizer.id_to_token(index) or "\ufffd" for index in run)
            if added
            else decode_utf8(run)
            for added, run in groupby(ids, lambda index: index >= BYTE_VOCAB_SIZE)
        )
