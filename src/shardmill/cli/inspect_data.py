"""`shardmill inspect`: an output's summary, or one item and where it came from."""

import os
import sys
from collections.abc import Sequence

from shardmill.api.outputs import inspect
from shardmill.cli.commands import output_parser
from shardmill.outputs import showing


def main(arguments: Sequence[str]) -> None:
    parser = output_parser("inspect", " Also a .bin/.idx pair of fairseq or Megatron, or a folder of them.")
    parser.add_argument("--item", type=int, metavar="N", help="The item to print, counted from 0.")
    parser.add_argument("--set", metavar="NAME", help="The data set, as the summary names it. Default: training.")
    parser.add_argument("--tokenizer", default="", metavar="PATH", help="Decode with this tokenizer instead.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    flags = parser.parse_args(arguments)
    found = dict(inspect(flags.path, item=flags.item, set=flags.set, tokenizer=flags.tokenizer))
    as_text = showing.overview_text if flags.item is None else showing.item_text
    _print(showing.as_json(found) if flags.json else as_text(found))


def _print(text: str) -> None:
    """Data comes in any script and at any length, whatever the locale, and `head` may leave before its end."""
    encoding = sys.stdout.encoding
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
