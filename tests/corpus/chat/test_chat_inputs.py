"""Conversations in the forms in which they are published."""

import json

import datasets
import pyarrow.parquet
import pytest

from helpers.conversations import chat, random_chats
from helpers.support import data_files, write_lines
from shardmill.errors import InputError
from shardmill.outputs.inspection import DataSets

CHATS = random_chats(9)
SPEAKERS = {"user": "human", "assistant": "gpt"}


def as_sharegpt(messages):
    turns = [
        {"from": SPEAKERS[each["role"]], "value": each["content"]} for each in messages if each["role"] in SPEAKERS
    ]
    return {"turns": turns, "system": messages[0]["content"] if messages[0]["role"] == "system" else None}


SHAPES = {
    "plain": ("messages", lambda messages: {"messages": messages}),
    "system beside nested turns": ("data.turns", lambda messages: {"data": as_sharegpt(messages)}),
    "a dot in a name": ("a.b.c", lambda messages: {"a.b": {"c": messages}, "a": 1}),
    "a string per message": ("messages", lambda messages: {"messages": list(map(json.dumps, messages))}),
    "a list per field": (
        "messages",
        lambda messages: {"messages": {name: [each[name] for each in messages] for name in ("role", "content")}},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_jsonl_and_a_saved_data_set_give_the_same_files(job, tmp_path, shape):
    key, record_of = SHAPES[shape]
    records = list(map(record_of, CHATS))
    write_lines(tmp_path / "0.jsonl", map(json.dumps, records[:3]))
    datasets.Dataset.from_list(records[3:]).save_to_disk(tmp_path / "set", num_shards=2)
    job(CHATS)
    job(input=[tmp_path / "0.jsonl", tmp_path / "set"], output="other", chat_key=key)
    assert data_files(tmp_path / "other") == data_files(tmp_path / "out")


def test_messages_may_be_maps(job, tmp_path):
    kind = pyarrow.list_(pyarrow.map_(pyarrow.string(), pyarrow.string()))
    pyarrow.parquet.write_table(pyarrow.table({"messages": pyarrow.array(CHATS, kind)}), tmp_path / "a.parquet")
    job(CHATS)
    job(input=tmp_path / "a.parquet", output="other")
    assert data_files(tmp_path / "other") == data_files(tmp_path / "out")


def test_a_conversation_in_arrow_is_named_by_its_row(job, tmp_path):
    datasets.Dataset.from_dict({"messages": [CHATS[0], chat("alone"), CHATS[1]]}).save_to_disk(tmp_path / "set")
    with pytest.raises(InputError, match=r"\.arrow, row 2: the conversation has no assistant turn"):
        job(input=tmp_path / "set")
    with pytest.raises(InputError, match=r"\.arrow has no column `turns`\. Its columns are: messages"):
        job(input=tmp_path / "set", chat_key="turns")
    job(input=tmp_path / "set", on_error="skip", format="megatron")
    [place] = DataSets.at(str(tmp_path / "out")).item("corpus", 1)["source"]
    assert place.endswith(".arrow, row 3")


def test_tools_beside_nested_messages_reach_the_template_with_their_whole_numbers(job, tmp_path):
    # NaN sends the line to the slower parser.
    record = {"data": {"messages": chat("a", "b"), "tools": [{"limit": 3}]}, "score": float("nan")}
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{{ tools | tojson }}{% for each in messages %}[{{ each.role }}]{{ each.content }}{{ eos_token }}{% endfor %}"
    )
    source = write_lines(tmp_path / "a.jsonl", [json.dumps(record)])
    job(input=source, chat_key="data.messages", tokenizer="bytes", chat_template=template)
    assert bytes(job.rows()[0]["input_ids"]) == b'[{"limit": 3}][user]a\0[assistant]b\0'
