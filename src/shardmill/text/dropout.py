"""BPE dropout gives a text other ids each time, which no cache and no rerun could repeat."""

from typing import Any


def turn_off_dropout(tokenizer: Any) -> list[str]:
    """Returns a warning if the `tokenizers.Tokenizer` had any."""
    dropout = getattr(tokenizer.model, "dropout", None)
    if not dropout:
        return []
    tokenizer.model.dropout = None
    return [f"The tokenizer was saved with BPE dropout {dropout:.3g}. It is turned off, so that runs are reproducible."]
