"""The commands that work on a finished output: `verify`, `inspect` and `clean`."""

import os
import sys
from collections.abc import Sequence

from rich.filesize import decimal

from shardmill.cli import COMMANDS
from shardmill.errors import printable
from shardmill.options.flags import Parser
from shardmill.outputs import showing
from shardmill.outputs.cleaning import clean, moved_cache
from shardmill.outputs.inspection import inspect
from shardmill.outputs.locating import find_output, find_owner, find_user, no_output, plain_errors
from shardmill.outputs.verification import verify
from shardmill.storage.threads import with_retries


def verify_command(arguments: Sequence[str]) -> None:
    path = _parser("verify").parse_args(arguments).path
    verified = verify(path)
    size = decimal(sum(verified.sizes.values()))
    print(printable(f"{verified.output} is intact: {len(verified.sizes):,} files, {size}."))


def inspect_command(arguments: Sequence[str]) -> None:
    parser = _parser(
        "inspect", " It may also be a .bin/.idx pair written by fairseq or Megatron, or a folder of such pairs."
    )
    parser.add_argument("--item", type=int, metavar="N", help="The item to print, counted from 0.")
    parser.add_argument(
        "--set", metavar="NAME", help="The data set to read, by its name in the summary. Default: the training set."
    )
    parser.add_argument(
        "--tokenizer", default="", metavar="PATH", help="Decode with this tokenizer instead of the output's own."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    flags = parser.parse_args(arguments)
    found = dict(inspect(flags.path, item=flags.item, set=flags.set, tokenizer=flags.tokenizer))
    as_text = showing.overview_text if flags.item is None else showing.item_text
    _print(showing.as_json(found) if flags.json else as_text(found))


def _print(text: str) -> None:
    """Escapes what the locale cannot encode, and ends quietly if a reader such as `head` closes the pipe."""
    encoding = sys.stdout.encoding
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def clean_command(arguments: Sequence[str]) -> None:
    parser = _parser("clean")
    parser.add_argument(
        "--unused",
        action="store_true",
        help="Delete only the cached results that a rerun of the current output would not use.",
    )
    parser.add_argument(
        "--cache_dir",
        "--cache-dir",
        default="",
        metavar="PATH",
        help="The cache folder to clean. Needed only if the output was deleted or the cache was moved. "
        "Default: every cache folder that this output's runs have used.",
    )
    flags = parser.parse_args(arguments)
    with plain_errors(flags.path):
        output = with_retries(
            lambda: find_output(flags.path) or find_user(flags.path, flags.cache_dir) or find_owner(flags.path)
        )
        if not output:
            raise no_output(flags.path)
        cleaned = clean(output, flags.unused, flags.cache_dir)
    noun = "file" if cleaned.freed_files == 1 else "files"
    print(f"Freed {decimal(cleaned.freed_bytes)} in {cleaned.freed_files:,} {noun}.")
    for folder in cleaned.missing:
        print(printable(moved_cache(folder)))
    if cleaned.kept_bytes:
        print(f"Kept {decimal(cleaned.kept_bytes)} that this output uses.")
    if cleaned.shared_bytes:
        print(printable(f"Kept {decimal(cleaned.shared_bytes)} that other outputs use: {', '.join(cleaned.sharers)}."))


def _parser(command: str, further_paths: str = "") -> Parser:
    parser = Parser(prog=f"shardmill {command}", description=COMMANDS[command])
    about = f"An output folder, or the prefix of an output's files.{further_paths}"
    parser.add_argument("path", metavar="DIR", help=about)
    return parser
