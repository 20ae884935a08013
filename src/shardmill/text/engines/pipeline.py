"""The steps of a frozen tokenizer, and whether they allow a text to be encoded a word at a time."""

import json
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from shardmill.text.engines import precompiled

Step = dict[str, Any]

# These keep a space, and treat what is on either side of it separately.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_WHITESPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


class TokenizerParts:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.model: Step = spec["model"]
        self.normalizers = flatten_steps(spec["normalizer"], "normalizers")
        self.pre_tokenizers = flatten_steps(spec["pre_tokenizer"], "pretokenizers")
        self._added_tokens: list[Step] = spec["added_tokens"]
        without_model = {"model": {"type": "WordLevel", "vocab": {}, "unk_token": ""}, "added_tokens": []}
        front = Tokenizer.from_str(json.dumps(spec | without_model))
        self._normalizer: Any = front.normalizer
        self._pre_tokenizer: Any = front.pre_tokenizer

    def normalize(self, text: str) -> str:
        return text if self._normalizer is None else str(self._normalizer.normalize_str(text))

    def pre_tokenize(self, text: str) -> list[str]:
        return [part for part, _ in self._pre_tokenizer.pre_tokenize_str(text)]

    @cached_property
    def added_patterns(self) -> list[str]:
        """Each added token as tokenizers searches for it."""
        return [
            self.normalize(token["content"]) if token["normalized"] else token["content"]
            for token in self._added_tokens
        ]

    @cached_property
    def precompiled_rules(self) -> dict[str, str]:
        """Empty unless the normalizer is Precompiled."""
        return precompiled.short_rules(self.normalizers[0]) if self._normalizer_types == ["Precompiled"] else {}

    def is_wordwise(self) -> bool:
        """Whether a text's ids are its words' ids, concatenated, for the cuts that `words` makes."""
        return self._normalizes_locally() and self._breaks_at_cuts() and self._added_tokens_stay_in_words()

    def cuts_lines(self) -> bool:
        """Whether text may be cut at a line break, as at a space. A word that spans one is nearly always new."""
        steps = [step for step in self.pre_tokenizers if step["type"] != "Digits"]
        is_byte_level = [(step["type"], step.get("add_prefix_space")) for step in steps] == [("ByteLevel", False)]
        return is_byte_level and not any("\n" in pattern for pattern in self.added_patterns)

    @property
    def _normalizer_types(self) -> list[str]:
        return [step["type"] for step in self.normalizers]

    def _normalizes_locally(self) -> bool:
        if self._normalizer_types == ["Precompiled"]:
            return precompiled.is_local(self.precompiled_rules)
        return _LOCAL_NORMALIZERS.issuperset(self._normalizer_types)

    def _breaks_at_cuts(self) -> bool:
        steps = self.pre_tokenizers
        # Such a step treats the start of a text specially, and every word would be one.
        if any(step.get("prepend_scheme") == "first" for step in steps):
            return False
        # Digits leaves a space with what follows it, and only adds breaks.
        breaker = next((step for step in steps if step["type"] != "Digits"), {"type": None})
        if breaker["type"] == "Metaspace":
            return bool(breaker["split"])
        if breaker["type"] == "ByteLevel":
            # Its regex groups runs of whitespace, so the normalizer must not make one reach a cut.
            return bool(breaker["use_regex"]) and self._normalizer_types in ([], ["NFC"])
        return breaker["type"] in _WHITESPACE_DROPPERS

    def _added_tokens_stay_in_words(self) -> bool:
        may_add_whitespace = self._normalizer_types not in ([], ["NFC"])
        keeps_whitespace = self.pre_tokenizers[0]["type"] not in _WHITESPACE_DROPPERS
        strips_past_cuts = may_add_whitespace and keeps_whitespace
        return all(pattern and " " not in pattern for pattern in self.added_patterns) and not any(
            token["rstrip"] or (token["lstrip"] and token["normalized"] and strips_past_cuts)
            for token in self._added_tokens
        )


def flatten_steps(step: Step | None, members: str) -> list[Step]:
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [leaf for member in step[members] for leaf in flatten_steps(member, members)]
    return [step]
