"""What each --tokenizer-type of Megatron-LM and GPT-NeoX is, in the corpus flow's options."""

from argparse import Namespace
from dataclasses import dataclass
from string import Formatter
from typing import Any

from shardmill.cli.old_flags import unsupported
from shardmill.options.declare import OptionError
from shardmill.options.hints import suggestion


@dataclass(frozen=True)
class _Type:
    # The value of --tokenizer, with the flags that it is made of in braces.
    tokenizer: str
    # Empty for the tokenizer's own EOS.
    eod_token: str = ""
    adds_special_tokens: bool = False


_END_OF_TEXT = "<|endoftext|>"
_OF_MEGATRON = {
    "GPT2BPETokenizer": _Type("{vocab_file}#{merge_file}", _END_OF_TEXT),
    "HuggingFaceTokenizer": _Type("{tokenizer_model}", adds_special_tokens=True),
    "SentencePieceTokenizer": _Type("{tokenizer_model}"),
    "GPTSentencePieceTokenizer": _Type("{tokenizer_model}"),
    "Llama2Tokenizer": _Type("{tokenizer_model}"),
    "BertWordPieceLowerCase": _Type("{vocab_file}#uncased", "[SEP]", adds_special_tokens=True),
    "BertWordPieceCase": _Type("{vocab_file}#cased", "[SEP]", adds_special_tokens=True),
}
_OF_NEOX = {
    "HFTokenizer": _Type("{vocab_file}", _END_OF_TEXT, adds_special_tokens=True),
    "HFGPT2Tokenizer": _Type("{vocab_file}", adds_special_tokens=True),
    "SPMTokenizer": _Type("{vocab_file}"),
    "CharLevelTokenizer": _Type("bytes"),
}
_REFUSED = {
    "TiktokenTokenizer": "Give its rank file to `shardmill corpus`, as in --tokenizer FILE#cl100k.",
    **dict.fromkeys(
        ["TikTokenizer", "NullTokenizer", "NullMultimodalTokenizer", "MultimodalTokenizer", "SFTTokenizer"],
        "If the model has a Hugging Face tokenizer, use HuggingFaceTokenizer.",
    ),
}
# What --legacy-tokenizer changes.
_LEGACY: dict[str, dict[str, Any]] = {
    "GPT2BPETokenizer": {"special_tokens": "text"},
    "HuggingFaceTokenizer": {"add_special_tokens": True},
    "GPTSentencePieceTokenizer": {},
    "Llama2Tokenizer": {"add_special_tokens": True},
}
SUPPORTED_TYPES = _OF_MEGATRON | _OF_NEOX
NEOX_TYPES = (*_OF_NEOX, "TiktokenTokenizer")


def tokenizer_options(flags: Namespace) -> dict[str, Any]:
    name, given = flags.tokenizer_type, dict(vars(flags))
    if name in _REFUSED:
        unsupported(f"--tokenizer-type {name}", _REFUSED[name])
    if name not in SUPPORTED_TYPES:
        raise OptionError(
            f"Unknown --tokenizer-type {name}.{suggestion(name, SUPPORTED_TYPES)} See `shardmill megatron --help`."
        )
    if name == "HuggingFaceTokenizer" and flags.vocab_file:
        unsupported(f"--vocab-file with {name}", "Leave it out to use the vocabulary of --tokenizer-model.")
    if name == "HFGPT2Tokenizer" and not flags.vocab_file:
        given["vocab_file"] = "openai-community/gpt2"
    kind = SUPPORTED_TYPES[name]
    for _, needed, _, _ in Formatter().parse(kind.tokenizer):
        if needed and not given[needed]:
            raise OptionError(f"--tokenizer-type {name} needs --{needed.replace('_', '-')}.")
    if name == "HuggingFaceTokenizer" and flags.trust_remote_code:
        unsupported("--trust-remote-code", "Remote code never runs. Leave it out if the model has a tokenizer.json.")
    if flags.legacy_tokenizer and name not in _LEGACY:
        unsupported(f"--legacy-tokenizer with {name}", f"It works with {', '.join(_LEGACY)}.")
    return {
        "tokenizer": kind.tokenizer.format_map(given),
        "add_special_tokens": kind.adds_special_tokens and not flags.no_special_tokens,
        "append_eod": flags.append_eod,
        "eod_token": kind.eod_token if flags.append_eod else "",
    } | (_LEGACY[name] if flags.legacy_tokenizer else {})
