"""What `inspect` prints. Control characters are escaped."""

import json
from collections import Counter
from typing import Any, cast

import numpy as np

from shardmill.errors import redact
from shardmill.formats.tokens.base import IGNORED
from shardmill.outputs.inspection import Document
from shardmill.report import summary

Rows = list[tuple[str, str]]


def overview_text(found: dict[str, Any]) -> str:
    if "flow" not in found:
        rows = [(name, summary.shown(facts)) for name, facts in found["details"].items()]
        return _table(f"Files: {found['output']}", rows, found["warnings"])
    rows = [("flow", f"{found['flow']}, run at {found['created']}"), ("data sets", ", ".join(found["sets"]))]
    return _table(f"Output: {found['output']}", rows + summary.rows(cast(summary.Summary, found)), found["warnings"])


def item_text(item: dict[str, Any]) -> str:
    if "documents" in item:
        rows = [("documents", _document_lines(item["documents"]))]
    else:
        rows = [("source", "\n".join(item["source"]))] if item["source"] else []
    if "frame" in item:
        rows += [("shard", redact(item["shard"])), *_frame_rows(item["frame"])]
    else:
        rows += [("tokens", f"{len(item['ids']):,}"), ("ids", " ".join(map(str, item["ids"])))]
        if "text" in item:
            rows.append(("text", item["text"]))
        if "labels" in item:
            count = sum(label != IGNORED for label in item["labels"])
            rows.append(("labels", f"{count:,} tokens count towards the loss"))
            rows += [("learned", text) for text in item.get("learned", [])]
    return _table(f"Item {item['item']} of {item['set']}", rows, item["warnings"])


def as_json(found: dict[str, Any]) -> str:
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
