"""`shardmill megatron`: the command line of Megatron-LM's or GPT-NeoX's preprocess_data.py, as corpus options."""

import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from typing import Any

from shardmill.cli.commands import OLD_COMMANDS
from shardmill.cli.megatron_tokenizers import NEOX_TYPES, SUPPORTED_TYPES, tokenizer_options
from shardmill.cli.old_flags import OldParser, require_mmap, split_off_ours, unsupported
from shardmill.options.corpus import CorpusOptions
from shardmill.options.declare import OptionError, declared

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
        raise OptionError(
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
        raise OptionError(f"--input has an empty path in `{flags.input}`.")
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
