"""A SentencePiece model, run by the sentencepiece library itself. Conversions of it give other ids on some text."""

import base64
import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Self

# Its frozen file is a JSON object with this one key.
_KEY = "sentencepiece"


class SentencePieceModel:
    """`get_vocab`, `id_to_token` and `decode` mean what they do in the tokenizers library."""

    def __init__(self, model: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        self.model = model
        self.processor = SentencePieceProcessor(model_proto=model)

    @classmethod
    def from_frozen(cls, content: bytes) -> Self:
        return cls(base64.b64decode(json.loads(content)[_KEY]))

    @staticmethod
    def is_frozen_form(content: bytes) -> bool:
        return content.startswith(f'{{"{_KEY}"'.encode())

    def proto(self) -> Any:
        from sentencepiece import sentencepiece_model_pb2

        return sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]

    def with_control_pieces(self, ids: Iterable[int]) -> Self:
        """sentencepiece never finds a control piece in a text."""
        parsed = self.proto()
        for piece in map(parsed.pieces.__getitem__, ids):
            if piece.type != piece.UNKNOWN:
                piece.type = piece.CONTROL
        return type(self)(parsed.SerializeToString())

    def frozen_form(self) -> bytes:
        return json.dumps({_KEY: base64.b64encode(self.model).decode()}).encode()

    def encode(self, strings: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self.processor.encode(strings, num_threads=1)
        return ids

    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]:
        return {self.processor.id_to_piece(index): index for index in range(len(self.processor))}

    def id_to_token(self, index: int) -> str | None:
        return self.processor.id_to_piece(index) if index < len(self.processor) else None

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = True) -> str:
        if skip_special_tokens:
            return str(self.processor.decode(list(ids)))
        # sentencepiece itself leaves out control pieces such as </s>.
        return "".join(
            "".join(map(self.processor.id_to_piece, run)) if is_control else self.processor.decode(list(run))
            for is_control, run in groupby(ids, self.processor.is_control)
        )
