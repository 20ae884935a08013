"""The short-lived program behind `freeze`: it loads a tokenizer, saves it, and answers with its facts."""

import gc
import json
import pickle
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from shardmill.children import exit_with_parent
from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.blobs import digest_of
from shardmill.text.frozen import frozen_path, saved_tokens, turn_off_dropout
from shardmill.text.naming import TokenizerSource
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.tokenizer_files import first_line, load_file

_ROLES = ("cls_id", "sep_id", "bos_id", "eos_id", "unk_id", "pad_id", "mask_id")


def _freeze_pretrained(name: str) -> dict[str, Any]:
    from transformers import AutoTokenizer

    try:
        auto: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(_explain(name, error)) from None
    tokenizer = getattr(auto, "backend_tokenizer", None)
    if not isinstance(tokenizer, Tokenizer):
        raise InputError(f"{type(auto).__name__} is not a fast tokenizer. Use a model that has a tokenizer.json.")
    # Given a model's configuration alone, transformers makes up a tokenizer of special tokens.
    if len(tokenizer.get_vocab().keys() - set(auto.all_special_tokens)) <= 1:
        raise InputError("it has no vocabulary. Save the tokenizer's files there with save_pretrained().")
    roles = {role: getattr(auto, role.replace("_id", "_token_id")) for role in _ROLES}
    return _save(tokenizer) | roles | _chat_facts(auto) | {"split_special_tokens": bool(auto.split_special_tokens)}


def _chat_facts(auto: Any) -> dict[str, Any]:
    templates = auto.chat_template or {}
    return {
        "chat_templates": sorted(templates.items()) if isinstance(templates, dict) else [("default", templates)],
        "named_tokens": sorted(each for each in auto.special_tokens_map.items() if isinstance(each[1], str)),
    }


def _freeze_file(named: TokenizerSource) -> dict[str, Any]:
    loaded = load_file(named.content, named.detail, named.merges)
    vocabulary = loaded.tokenizer.get_vocab()
    tokens = {role: token for role, token in loaded.roles.items() if token in vocabulary}
    roles = {f"{role}_id": vocabulary[token] for role, token in tokens.items()}
    if isinstance(loaded.tokenizer, SentencePieceModel):
        return _save_sentencepiece(loaded.tokenizer) | roles
    facts = _save_bare(loaded.tokenizer)
    facts["warnings"] += loaded.warnings
    facts["named_tokens"] = sorted((f"{role}_token", token) for role, token in tokens.items())
    return facts | roles | {"split_special_tokens": loaded.split_special_tokens}


def _save_sentencepiece(model: SentencePieceModel) -> dict[str, Any]:
    facts = {"vocab_size": len(model.processor), "prefix_ids": [], "suffix_ids": [], "is_sentencepiece": True}
    return dict.fromkeys(_ROLES) | facts | {"digest": _store(model.frozen_form(), model)}


def _save_bare(tokenizer: Tokenizer) -> dict[str, Any]:
    """A tokenizer.json names no roles, so only those that follow from its parts are filled in."""
    if not tokenizer.get_vocab_size():
        raise InputError("it has no vocabulary. Train the tokenizer before saving it.")
    facts = dict.fromkeys(_ROLES) | _save(tokenizer)
    prefix, suffix = facts["prefix_ids"], facts["suffix_ids"]
    if prefix and suffix and len(prefix) == len(suffix) == 1:
        facts["cls_id"], facts["sep_id"] = prefix[0], suffix[0]
    model = json.loads(tokenizer.to_str())["model"]
    unknown = model.get("unk_token")
    facts["unk_id"] = tokenizer.token_to_id(unknown) if unknown else model.get("unk_id")
    return facts


def _save(tokenizer: Tokenizer) -> dict[str, Any]:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    warnings = turn_off_dropout(tokenizer)
    digest = _store(tokenizer.to_str().encode(), tokenizer)
    prefix, suffix = _wrapping(tokenizer)
    vocab_size = max([*tokenizer.get_vocab().values(), *prefix, *suffix]) + 1
    return {
        "digest": digest,
        "vocab_size": vocab_size,
        "prefix_ids": prefix,
        "suffix_ids": suffix,
        "warnings": warnings,
    }


def _store(content: bytes, tokenizer: Tokenizer | SentencePieceModel) -> str:
    digest = digest_of(content)
    files.write_bytes(str(frozen_path(digest)), content)
    saved_tokens(digest, lambda: tokenizer)
    return digest


def _wrapping(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a sequence, found by wrapping a marker."""
    marker = 2**32 - 1
    encoding = tokenizer.encode("", add_special_tokens=False)
    encoding.pad(1, pad_id=marker)
    ids = tokenizer.post_process(encoding).ids
    if ids.count(marker) != 1:
        raise InputError("its post-processor drops or repeats the text. Use a template with one $A.")
    return ids[: ids.index(marker)], ids[ids.index(marker) + 1 :]


def _explain(name: str, error: Exception) -> str:
    message = str(error)
    if "trust_remote_code" in message:
        return "it needs remote code, which is never run. Save it as a tokenizer.json and give that file."
    if Path(name).is_dir():
        return f"the folder does not load ({first_line(error)}). Give one written by save_pretrained()."
    if "connect" in message.lower() or "offline" in message.lower():
        return "the Hub cannot be reached. Check the network and the name, or give a local folder."
    if "gated" in message:
        return "the model is gated. Request access on the Hub, then set HF_TOKEN."
    return (
        f"not a local path, and it does not load from the Hub ({first_line(error)}). "
        "Check the spelling, and set HF_TOKEN if the model is private."
    )


def main() -> None:
    """Its arguments are a file with the pickled `TokenizerSource`, and the file for the facts or the error."""
    exit_with_parent()
    gc.enable()
    # transformers takes this for "not installed", which saves seconds and hundreds of megabytes.
    sys.modules["torch"] = None  # type: ignore[assignment]
    question, answer = map(Path, sys.argv[1:])
    named: TokenizerSource = pickle.loads(question.read_bytes())
    try:
        facts = _freeze_pretrained(named.pretrained) if named.pretrained else _freeze_file(named)
    except InputError as error:
        facts = {"error": str(error)}
    answer.write_text(json.dumps(facts))
