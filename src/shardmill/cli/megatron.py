"""`shardmill megatron`: the command line of Megatron-LM's or GPT-NeoX's preprocess_data.py, as corpus options."""

import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any

from shardmill.cli import OLD_COMMANDS
from shardmill.cli.old_flags import OldParser, require_mmap, split_off_ours, unsupported
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.options.declare import declared, suggestion

FLOW = "corpus"

_NEOX_FLAGS = ("--jsonl", "--num", "--ftfy")
_MEGATRON_FLAGS = (
    *("--json-", "--split", "--keep", "--lang", "--chunk", "--part", "--legacy", "--trust"),
    *("--tokenizer-m", "--tokenizer-hf", "--vocab-size", "--vocab-extra"),
)
_ADD_TOKENS = "Save a tokenizer that has those tokens, and give its folder."
_REFUSED_OF_MEGATRON = {
    "--split-sentences": "Leave it out for one item per document, as GPT models need.",
    "--find-optimal-num-workers": "Leave it out.",
    **dict.fromkeys(["--special-tokens", "--tokenizer-special-tokens"], _ADD_TOKENS),
    **dict.fromkeys(["--metadata-path", "--tokenizer-metadata"], "Leave it out."),
    "--tokenizer-sentencepiece-legacy": "Leave it out.",
    "--no-tokenizer-sentencepiece-ignore-extra-whitespaces": "Leave it out.",
    "--disable-tokenizer-sentencepiece-ignore-extra-whitespaces": "Leave it out.",
}
# Each serves only speed, logging, or a flag or tokenizer type that is refused.
_UNUSED_OF_MEGATRON = """
    --lang --chunk-size --max-documents --performance-dir --vocab-size --padded-vocab-size --vocab-extra-ids
    --tiktoken-pattern --tiktoken-num-special-tokens --null-tokenizer-eod-id --null-tokenizer-pad-id --chat-template
"""
# Each of these changes no id either. transformers 5 has no slow tokenizers to choose.
_UNUSED_SWITCHES = """
    --keep-sequential-samples --keep-newlines --no-pad-vocab-size --disable-pad-vocab-size --use-gigatoken
    --tokenizer-hf-use-fast --tokenizer-hf-no-use-fast --tokenizer-hf-include-special-tokens
"""
_END_OF_TEXT = "<|endoftext|>"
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


def jobs_of(arguments: Sequence[str]) -> list[dict[str, Any]]:
    """One job for each key. Each is an output of its own, with its own manifest, lock and cache."""
    ours, rest = split_off_ours(arguments, further=[declared(CorpusOptions)["on_error"]])
    is_neox = any(word.startswith(_NEOX_FLAGS) or word.rpartition("=")[2] in NEOX_TYPES for word in rest)
    names = {word.partition("=")[0] for word in rest}
    # GPT-NeoX's own guide writes --dataset-impl and --vocab, and Megatron takes neither.
    is_neox |= _names_gpt2(rest) and bool(names & {"--dataset-impl", "--vocab"}) and not _has_megatron_flag(names)
    keys_flag = "--jsonl-keys" if is_neox and "--json-keys" not in names else "--json-keys"
    flags = _parser(is_neox, keys_flag).parse_args(rest)
    if keys_flag == "--jsonl-keys" and set(flags.keys) != {"text"}:
        raise InputError(
            "GPT-NeoX reads the field `text` whatever --jsonl-keys says. To read other fields, use --json-keys."
        )
    require_mmap(flags.dataset_impl)
    if not is_neox and flags.partitions != 1 and not flags.keep_sequential_samples:
        unsupported("--partitions", "It reorders the documents. Leave it out, or add --keep-sequential-samples.")
    folder, slash, stem = flags.output_prefix.rpartition("/")
    options = {"output": folder or slash or ".", "name": "document", "input_format": "jsonl", "workers": flags.workers}
    options |= {"legacy": "neox" if is_neox or "," in flags.input else "megatron", "keep_empty": True}
    if _names_gpt2(rest) and options["legacy"] == "megatron" and not _has_megatron_flag(names):
        print("Writing what Megatron-LM writes. For GPT-NeoX's files, add --jsonl-keys text.", file=sys.stderr)
    options |= _input_options(flags) | tokenizer_options(flags) | ours
    return [options | {"text_key": key, "prefix": f"{stem}_{key}_"} for key in dict.fromkeys(flags.keys)]


def _names_gpt2(words: list[str]) -> bool:
    """The one tokenizer type that both tools have."""
    return any(word.rpartition("=")[2] == "GPT2BPETokenizer" for word in words)


def _has_megatron_flag(names: set[str]) -> bool:
    return any(name == "--json" or name.startswith(_MEGATRON_FLAGS) for name in names)


def _input_options(flags: Namespace) -> dict[str, Any]:
    paths = flags.input.split(",")
    if not all(paths):
        raise InputError(f"--input has an empty path in `{flags.input}`.")
    if len(paths) > 1:
        # --input would sort the files, whereas --sources keeps their order.
        return {"sources": [f"input{number}={path}" for number, path in enumerate(paths, 1)]}
    return {"input": paths}


def _parser(is_neox: bool, keys_flag: str) -> OldParser:
    """One tool's flags at a time, so that an abbreviation means what it does there."""
    parser = OldParser("megatron", OLD_COMMANDS["megatron"])
    parser.epilog = f"{parser.epilog} So does --on_error skip, which drops and counts malformed records."
    parser.add_argument(
        "--input", required=True, metavar="PATH", help="A JSONL file, or a comma-separated list of them."
    )
    parser.add_argument("--output-prefix", required=True, metavar="P", help="Write P_KEY_document.bin and .idx.")
    parser.add_argument(
        keys_flag,
        dest="keys",
        nargs="+",
        default=["text"],
        metavar="KEY",
        help="The fields to tokenize. Default: text.",
    )
    parser.add_argument("--tokenizer-type", required=True, metavar="TYPE", help=f"{', '.join(SUPPORTED_TYPES)}.")
    parser.add_argument(
        "--vocab-file", metavar="PATH", help="The vocabulary file. For GPT-NeoX's tokenizer types, the tokenizer file."
    )
    parser.add_argument("--merge-file", metavar="PATH", help="The BPE merges file, for GPT2BPETokenizer.")
    parser.add_argument("--append-eod", action="store_true", help="End each document with the end-of-document token.")
    parser.add_argument("--workers", metavar="N", help="Number of worker processes. Default: one per available core.")
    parser.add_argument("--dataset-impl", default="mmap", metavar="FORMAT", help="Only mmap is supported.")
    parser.set_defaults(tokenizer_model=None, no_special_tokens=False, legacy_tokenizer=False)
    parser.ignore(valued="--log-interval")
    if is_neox:
        parser.ignore(valued="--num-docs")
        parser.refuse({"--ftfy": "Run ftfy over the text first."})
    else:
        _add_megatron_flags(parser)
    return parser


def _add_megatron_flags(parser: OldParser) -> None:
    parser.add_argument("--tokenizer-model", metavar="PATH", help="A SentencePiece model, or a Hugging Face name.")
    parser.add_argument(
        "--tokenizer-hf-no-include-special-tokens",
        dest="no_special_tokens",
        action="store_true",
        help="Do not add the tokenizer's own special tokens around each text.",
    )
    parser.add_argument("--legacy-tokenizer", action="store_true", help="Tokenize as Megatron-LM did up to 0.14.")
    parser.add_argument("--trust-remote-code", action="store_true", help=SUPPRESS)
    parser.add_argument(
        "--partitions",
        type=int,
        default=1,
        metavar="N",
        help="Has no effect. A value other than 1 needs --keep-sequential-samples.",
    )
    parser.ignore(_UNUSED_SWITCHES, _UNUSED_OF_MEGATRON)
    parser.ignore(lists="--workers-to-check --tiktoken-special-tokens")
    parser.refuse(_REFUSED_OF_MEGATRON)


@dataclass(frozen=True)
class _Type:
    # The value of --tokenizer, with the flags that it is made of in braces.
    tokenizer: str
    # Empty for the tokenizer's own EOS.
    eod_token: str = ""
    adds_special_tokens: bool = False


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
SUPPORTED_TYPES = _OF_MEGATRON | _OF_NEOX
NEOX_TYPES = (*_OF_NEOX, "TiktokenTokenizer")


def tokenizer_options(flags: Namespace) -> dict[str, Any]:
    name, given = flags.tokenizer_type, dict(vars(flags))
    if name in _REFUSED:
        unsupported(f"--tokenizer-type {name}", _REFUSED[name])
    if name not in SUPPORTED_TYPES:
        raise InputError(
            f"Unknown --tokenizer-type {name}.{suggestion(name, SUPPORTED_TYPES)} See `shardmill megatron --help`."
        )
    if name == "HuggingFaceTokenizer" and flags.vocab_file:
        unsupported(f"--vocab-file with {name}", "Leave it out to use the vocabulary of --tokenizer-model.")
    if name == "HFGPT2Tokenizer" and not flags.vocab_file:
        given["vocab_file"] = "openai-community/gpt2"
    kind = SUPPORTED_TYPES[name]
    for _, needed, _, _ in Formatter().parse(kind.tokenizer):
        if needed and not given[needed]:
            raise InputError(f"--tokenizer-type {name} needs --{needed.replace('_', '-')}.")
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
