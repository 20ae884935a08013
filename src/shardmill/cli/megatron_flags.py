"""`shardmill megatron`: the command line of Megatron-LM's or GPT-NeoX's preprocess_data.py, as corpus options."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from shardmill.cli.commands import OLD_COMMANDS
from shardmill.cli.megatron_tokenizers import NEOX_TYPES, SUPPORTED_TYPES, tokenizer_options
from shardmill.cli.old_flags import OldParser, require_mmap, split_off_ours, unsupported
from shardmill.options.corpus import CorpusOptions
from shardmill.options.declare import OptionError, declared

FLOW = "corpus"

_NEOX_FLAGS = ("--jsonl", "--num", "--ftfy")
_ADD_TOKENS = "Save a tokenizer that has those tokens, and give its folder."
_REFUSED_OF_MEGATRON = {
    "--split-sentences": "Leave it out for one item per document, as GPT models need.",
    "--find-optimal-num-workers": "Leave it out.",
    "--trust-remote-code": "Remote code never runs. Leave it out if the model has a tokenizer.json.",
    "--tokenizer-hf-no-use-fast": "Leave it out to use the fast tokenizer.",
    **dict.fromkeys(["--special-tokens", "--tokenizer-special-tokens"], _ADD_TOKENS),
    **dict.fromkeys(["--metadata-path", "--tokenizer-metadata"], "Leave it out."),
    **dict.fromkeys(
        ["--legacy-tokenizer", "--tokenizer-sentencepiece-legacy"], "Leave it out to use the non-legacy tokenizers."
    ),
}
# Each serves only speed, logging, or a flag or tokenizer type that is refused.
_UNUSED_OF_MEGATRON = """
    --lang --chunk-size --max-documents --performance-dir --vocab-size --padded-vocab-size --vocab-extra-ids
    --tiktoken-pattern --tiktoken-num-special-tokens --null-tokenizer-eod-id --null-tokenizer-pad-id
"""


def jobs_of(arguments: Sequence[str]) -> list[dict[str, Any]]:
    """One job for each key. Each is an output of its own, with its own manifest, lock and cache."""
    ours, rest = split_off_ours(arguments, further=[declared(CorpusOptions)["on_error"]])
    is_neox = any(word.startswith(_NEOX_FLAGS) or word.rpartition("=")[2] in NEOX_TYPES for word in rest)
    flags = _parser(is_neox).parse_args(rest)
    require_mmap(flags.dataset_impl)
    if not is_neox and flags.partitions != 1 and not flags.keep_sequential_samples:
        unsupported("--partitions", "It reorders the documents. Leave it out, or add --keep-sequential-samples.")
    folder, slash, stem = flags.output_prefix.rpartition("/")
    options = {"output": folder or slash or ".", "name": "document", "input_format": "jsonl", "workers": flags.workers}
    options["legacy"] = "neox" if is_neox else "megatron"
    options |= _input_options(flags, is_neox) | tokenizer_options(flags) | ours
    return [options | {"text_key": key, "prefix": f"{stem}_{key}_"} for key in dict.fromkeys(flags.keys)]


def _input_options(flags: Namespace, is_neox: bool) -> dict[str, Any]:
    paths = flags.input.split(",")
    if not all(paths):
        raise OptionError(f"--input has an empty path in `{flags.input}`.")
    if len(paths) > 1:
        # --input would sort the files, whereas --sources keeps their order.
        return {"sources": [f"input{number}={path}" for number, path in enumerate(paths, 1)]}
    return {"input": paths, "keep_empty": not is_neox}


def _parser(is_neox: bool) -> OldParser:
    """One tool's flags at a time, so that an abbreviation means what it does there."""
    parser = OldParser("megatron", OLD_COMMANDS["megatron"])
    parser.epilog = f"{parser.epilog} So does --on_error skip, which drops and counts malformed records."
    parser.add_argument(
        "--input", required=True, metavar="PATH", help="A JSONL file, or a comma-separated list of them."
    )
    parser.add_argument("--output-prefix", required=True, metavar="P", help="Write P_KEY_document.bin and .idx.")
    parser.add_argument(
        "--jsonl-keys" if is_neox else "--json-keys",
        dest="keys",
        nargs="+",
        default=["text"],
        metavar="KEY",
        help="The fields to tokenize. GPT-NeoX spells it --jsonl-keys. Default: text.",
    )
    parser.add_argument("--tokenizer-type", required=True, metavar="TYPE", help=f"{', '.join(SUPPORTED_TYPES)}.")
    parser.add_argument(
        "--vocab-file", metavar="PATH", help="The vocabulary file. For GPT-NeoX's tokenizer types, the tokenizer file."
    )
    parser.add_argument("--merge-file", metavar="PATH", help="The BPE merges file, for GPT2BPETokenizer.")
    parser.add_argument("--append-eod", action="store_true", help="End each document with the end-of-document token.")
    parser.add_argument("--workers", metavar="N", help="Number of worker processes. Default: one per available core.")
    parser.add_argument("--dataset-impl", default="mmap", metavar="FORMAT", help="Only mmap is supported.")
    parser.set_defaults(tokenizer_model=None, special_tokens_added=None)
    parser.ignore(valued="--log-interval")
    if is_neox:
        parser.ignore(valued="--num-docs")
        parser.refuse({"--ftfy": "Run ftfy over the text first."})
    else:
        _add_megatron_flags(parser)
    return parser


def _add_megatron_flags(parser: OldParser) -> None:
    parser.add_argument("--tokenizer-model", metavar="PATH", help="A SentencePiece model, or a Hugging Face name.")
    for flag, added in (
        ("--tokenizer-hf-include-special-tokens", True),
        ("--tokenizer-hf-no-include-special-tokens", False),
    ):
        meaning = f"{'Add' if added else 'Do not add'} the tokenizer's own special tokens around each document."
        parser.add_argument(flag, dest="special_tokens_added", action="store_const", const=added, help=meaning)
    parser.add_argument(
        "--partitions",
        type=int,
        default=1,
        metavar="N",
        help="Has no effect. A value other than 1 needs --keep-sequential-samples.",
    )
    parser.ignore("--keep-sequential-samples --keep-newlines --tokenizer-hf-use-fast", _UNUSED_OF_MEGATRON)
    parser.ignore(lists="--workers-to-check --tiktoken-special-tokens")
    parser.refuse(_REFUSED_OF_MEGATRON)
