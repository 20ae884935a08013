"""`shardmill inspect`: an output's summary, or one item and where it came from."""

import os
import sys
from collections.abc import Sequence

from shardmill.api.outputs import inspect
from shardmill.cli.commands import output_parser
from shardmill.outputs import showing


def main(arguments: Sequence[str]) -> None:
    parser = output_parser(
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
