"""The commands that work on a finished output: `verify`, `clean`, and `inspect` with what it prints."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from rich.filesize import decimal

from shardmill.cli import COMMANDS
from shardmill.errors import printable, redact
from shardmill.formats.tokens.base import IGNORED
from shardmill.options.flags import Parser
from shardmill.outputs.cleaning import clean, moved_cache
from shardmill.outputs.inspection import Document, inspect
from shardmill.outputs.locating import find_by_cache, find_by_data_set, find_output, no_output, plain_errors
from shardmill.outputs.verification import verify
from shardmill.report import summary
from shardmill.storage.threads import with_retries

Rows = list[tuple[str, str]]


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
    as_text = _overview_text if flags.item is None else _item_text
    _print(_as_json(found) if flags.json else as_text(found))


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
            lambda: (
                find_output(flags.path) or find_by_cache(flags.path, flags.cache_dir) or find_by_data_set(flags.path)
            )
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


def _overview_text(found: dict[str, Any]) -> str:
    if "flow" not in found:
        rows = [(name, summary.shown(facts)) for name, facts in found["details"].items()]
        return _table(f"Files: {found['output']}", rows, found["warnings"])
    rows = [("flow", f"{found['flow']}, run at {found['created']}"), ("data sets", ", ".join(found["sets"]))]
    return _table(f"Output: {found['output']}", rows + summary.rows(cast(summary.Summary, found)), found["warnings"])


def _item_text(item: dict[str, Any]) -> str:
    if "documents" in item:
        rows = [("documents", _document_lines(item["documents"]))]
    else:
        rows = [("source", "\n".join(item["source"]))] if item["source"] else []
    if "frame" in item:
        rows += [("shard", redact(item["shard"])), *_frame_rows(item["frame"])]
    elif "record" in item:
        rows += [
            (name, each if isinstance(each, str) else json.dumps(each, ensure_ascii=False))
            for name, each in item["record"].items()
        ]
    else:
        rows += [("tokens", f"{len(item['ids']):,}"), ("ids", " ".join(map(str, item["ids"])))]
        if "text" in item:
            rows.append(("text", item["text"]))
        if "labels" in item:
            count = sum(label != IGNORED for label in item["labels"])
            rows.append(("labels", f"{count:,} tokens count towards the loss"))
            rows += [("learned", text) for text in item.get("learned", [])]
    return _table(f"Item {item['item']} of {item['set']}", rows, item["warnings"])


def _as_json(found: dict[str, Any]) -> str:
    """ASCII, so that control characters are escaped here too."""
    public = found | {"shard": redact(found["shard"])} if "shard" in found else found
    return json.dumps(public, default=lambda array: array.tolist())


def _document_lines(documents: list[Document]) -> str:
    spans = [f"tokens {each['start']}-{each['start'] + each['tokens'] - 1}" for each in documents]
    width = max(map(len, spans), default=0)
    return "\n".join(f"{span:<{width}}  {each['source']}".rstrip() for span, each in zip(spans, documents, strict=True))


def _frame_rows(frame: dict[str, Any]) -> Rows:
    from ase.data import chemical_symbols

    numbers = frame["atomic_numbers"].tolist()
    symbols = [chemical_symbols[number] if 0 <= number < len(chemical_symbols) else str(number) for number in numbers]
    labels = {name: value for name, value in frame["properties"].items() if value is not None and str(value)}
    columns = {"positions": frame["positions"]} | {
        name: labels.pop(name) for name in ("forces", "charges") if name in labels
    }
    rows = [
        ("formula", "".join(f"{symbol}{count if count > 1 else ''}" for symbol, count in Counter(symbols).items())),
        *((name, _value(frame[name])) for name in ("config_type", "weight", "pbc", "cell")),
        *((name, _value(value)) for name, value in labels.items()),
    ]
    table = np.column_stack(list(columns.values()))
    heading = "  " + "".join(f"{name:>{14 * (np.size(values) // len(table))}}" for name, values in columns.items())
    atoms = (
        f"{symbol:<2}" + "".join(f" {value:13.8f}" for value in row) for symbol, row in zip(symbols, table, strict=True)
    )
    return [*rows, ("atoms", "\n".join([heading, *atoms]))]


def _value(value: Any) -> str:
    return "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(value).tolist())


def _table(title: str, rows: Rows, warnings: list[str]) -> str:
    return summary.text_table(title, rows, (f"Warning: {warning}" for warning in warnings))
