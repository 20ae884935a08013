"""The items of a `tlm` output, and their padding and masking, as BERT and XLM mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from shardmill.errors import InputError
from shardmill.formats.tokens.base import IGNORED
from shardmill.formats.tokens.binary import BinItems
from shardmill.loaders.outputs import as_tensors, find_set, published
from shardmill.options.keywords import Location
from shardmill.ragged import Array
from shardmill.text.frozen import FrozenTokenizer, freeze

_MASKED_SHARE, _RANDOM_SHARE = 0.8, 0.1


class TlmItems(Dataset[torch.Tensor]):
    """The items of a `tlm` output, or of any pair given by its stem, each as a row of int64 ids."""

    def __init__(self, output: Location) -> None:
        self._set = find_set(output, ["train.0"])

    def __len__(self) -> int:
        return len(self._set.unchecked)

    def __getitem__(self, index: int) -> torch.Tensor:
        return as_tensors(self._set.checked()[index])["input_ids"]

    @property
    def sizes(self) -> Array:
        """Each item's length, for a sampler that batches by length."""
        return cast(BinItems, self._set.unchecked).file.sizes()


@dataclass(frozen=True)
class TlmCollator:
    """Draws from torch's generator, which a DataLoader seeds anew for each worker and epoch."""

    vocab_size: int
    pad_id: int
    mask_id: int
    # Never chosen for prediction, and never drawn as a replacement.
    special_ids: tuple[int, ...] = ()
    probability: float = 0.15

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise InputError(f"probability must be from 0 to 1, not {self.probability}.")

    @classmethod
    def for_output(
        cls, output: Location, probability: float = 0.15, tokenizer: str = "", pad_token: str = "", mask_token: str = ""
    ) -> Self:
        """A collator for the tokenizer that made a `tlm` output. Pass `tokenizer` if it has moved since."""
        prefix, record = published(output)
        if not record or record["flow"] != "tlm":
            raise InputError(f"{prefix} has no manifest of the tlm flow. Pass the token ids to TlmCollator() directly.")
        options = record["options"]
        if "tokenizer" not in record["details"] or not options.keys() >= {"model_name", "bos_token", "eos_token"}:
            raise InputError(f"{prefix}manifest.json is damaged: it does not name the tokenizer. Run the flow again.")
        frozen = freeze(tokenizer or options["model_name"])
        if frozen.digest != record["details"]["tokenizer"]["digest"]:
            raise InputError(
                f"{frozen.name} is not the tokenizer that made {prefix}. Pass the right one as tokenizer=."
            )
        role_ids = [frozen.cls_id, frozen.sep_id, frozen.bos_id, frozen.eos_id, frozen.unk_id]
        named_ids = [frozen.token_id(token) for token in (options["bos_token"], options["eos_token"]) if token]
        return cls(
            vocab_size=frozen.vocab_size,
            pad_id=_token_id(frozen, role="pad", token=pad_token, default_id=frozen.pad_id),
            mask_id=_token_id(frozen, role="mask", token=mask_token, default_id=frozen.mask_id),
            special_ids=tuple(sorted({token_id for token_id in role_ids + named_ids if token_id is not None})),
            probability=probability,
        )

    def __call__(self, items: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = pad_sequence(list(items), batch_first=True, padding_value=self.pad_id)
        is_real = torch.arange(ids.shape[1]) < torch.tensor([len(item) for item in items])[:, None]
        special = torch.tensor([self.pad_id, self.mask_id, *self.special_ids])
        is_maskable = is_real & ~torch.isin(ids, special)
        draws = torch.rand(ids.shape).masked_fill(~is_maskable, 1)
        is_chosen = draws < self.probability
        if self.probability and is_maskable.any():
            # A batch with nothing to predict would have a loss of NaN.
            is_chosen.view(-1)[draws.argmin()] = True
        fate, random_ids = torch.rand(ids.shape), torch.randint(self.vocab_size, ids.shape)
        is_swapped = is_chosen & (fate >= 1 - _RANDOM_SHARE) & ~torch.isin(random_ids, special)
        inputs = torch.where(is_swapped, random_ids, ids).masked_fill(is_chosen & (fate < _MASKED_SHARE), self.mask_id)
        return {"input_ids": inputs, "attention_mask": is_real.long(), "labels": ids.masked_fill(~is_chosen, IGNORED)}


def _token_id(tokenizer: FrozenTokenizer, role: str, token: str, default_id: int | None) -> int:
    found = tokenizer.token_id(token) if token else default_id
    if found is None:
        raise InputError(f"{tokenizer.name} has no {token or role} token. Name one of its tokens with {role}_token=.")
    return found
