"""`shardmill inspect`: an output's summary, or one item and where it came from."""

import argparse
import os
import sys
from collections.abc import Sequence

from shardmill.cli.commands import output_parser
from shardmill.outputs import showing
from shardmill.outputs.inspection import DataSets
from shardmill.storage import files
from shardmill.storage.retries import with_retries


def main(arguments: Sequence[str]) -> None:
    parser = output_parser("inspect", " Also a .bin/.idx pair of fairseq or Megatron, or a folder of them.")
    parser.add_argument("--item", type=int, metavar="N", help="The item to print, counted from 0.")
    parser.add_argument("--set", metavar="NAME", help="The data set, as the summary names it. Default: training.")
    parser.add_argument("--tokenizer", default="", metavar="PATH", help="Decode with this tokenizer instead.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    flags = parser.parse_args(arguments)
    if flags.item is not None and flags.item < 0:
        parser.error("--item must be at least 0")
    if flags.item is None and flags.tokenizer:
        parser.error("--tokenizer needs --item")
    _print(_describe(flags) if files.is_local(flags.path) else with_retries(lambda: _describe(flags)))


def _describe(flags: argparse.Namespace) -> str:
    data = DataSets.at(flags.path)
    if flags.item is None:
        found = showing.overview(data, list(data.sets) if flags.set is None else [data.choose(flags.set)])
        return showing.as_json(found) if flags.json else showing.overview_text(found)
    item = data.item(data.choose(flags.set), flags.item, flags.tokenizer)
    return showing.as_json(item) if flags.json else showing.item_text(item)


def _print(text: str) -> None:
    """Data comes in any script and at any length, whatever the locale, and `head` may leave before its end."""
    encoding = sys.stdout.encoding
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
