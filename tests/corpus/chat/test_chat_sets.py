"""Conversations as people store them, and their labels through shuffling, packing and each format."""

import json
from collections import Counter
from itertools import pairwise

import pyarrow.parquet
import pytest

from helpers.conversations import SMOL, TEMPLATES, chat, learned, random_chats, write_chats
from helpers.support import command, computed, data_files, items_of, write_lines
from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile

GOOD = json.dumps({"messages": chat("a", "b")})
CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look_up"}}]}


def pieces(rows):
    """The ids and labels of each conversation in packed items."""
    for row in rows:
        edges = [place for place, position in enumerate(row["position_ids"]) if not position]
        for start, stop in pairwise([*edges, None]):
            yield tuple(row["input_ids"][start:stop]), tuple(row["labels"][start:stop])


def test_sharegpt_and_parquet_give_the_same_files(job, tmp_path):
    chats = random_chats(40)
    job(chats)
    speakers = {"user": "human", "assistant": "gpt"}
    records = [
        {
            "system": messages[0]["content"] if messages[0]["role"] == "system" else None,
            "data": {
                "turns": [
                    {"from": speakers[m["role"]], "value": m["content"]} for m in messages if m["role"] != "system"
                ]
            },
        }
        for messages in chats
    ]
    write_lines(tmp_path / "share/0.jsonl", map(json.dumps, records[:15]))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records[15:]), tmp_path / "share/1.parquet", row_group_size=7)
    job(input=tmp_path / "share", output="other", chat_key="data.turns", shard_size="3kB")
    assert data_files(tmp_path / "other") == data_files(tmp_path / "out")


@pytest.mark.parametrize(
    ("record", "reason", "message"),
    [
        ({"messages": chat("alone", system="s")}, "no_assistant_turn", "no assistant turn.*: system, user"),
        ({"messages": []}, "no_assistant_turn", "no assistant turn"),
        ({"conversations": []}, "no_messages", "`messages` is missing.*: conversations"),
        ({"messages": [*chat("a", "b", "c"), {"role": "asistant", "content": "d"}]}, "bad_message", "'asistant'"),
        ({"messages": chat("a", " \n")}, "empty_answer", "message 2 is an empty answer"),
        ({"messages": [*chat("a"), {"role": "assistant", "content": "b", "weight": 0}]}, "no_assistant_turn", "marked"),
        ({"messages": chat("a", "b"), "label": False}, "preference", "as bad.*--preference chosen"),
        ({"messages": chat("a", "b", "c"), "chosen": "d", "rejected": "e"}, "preference", "--preference chosen"),
        ({"messages": chat("a", "b"), "tools": [{"name": "a"}]}, "unwritten", "--allow_unwritten tools"),
        ({"messages": chat("a", "b"), "documents": [{"text": "c"}]}, "unwritten", "--allow_unwritten documents"),
        ({"messages": ["hello"]}, "bad_message", "message 1 is not an object"),
        ({"messages": chat("a", None)}, "bad_message", "message 2 has no text"),
        ({"messages": [{"from": "narrator", "value": "x"}, *chat("a", "b")]}, "bad_message", "'narrator'"),
        ({"messages": chat("a", "\ud800")}, "lone_surrogate", "lone surrogate"),
        ({"messages": chat("a", "b")[::-1]}, "template_error", "Turns must alternate"),
        ({"messages": chat("a", [{"type": "image", "url": "b.png"}])}, "bad_message", "of type `image`"),
        ({"messages": [*chat("a"), CALL]}, "template_error", "does not write tool calls"),
        ("text", "malformed", "not a JSON object"),
    ],
)
def test_a_broken_conversation_is_named_or_counted(job, tmp_path, record, reason, message):
    path = write_lines(tmp_path / "in.jsonl", [GOOD, "", json.dumps(record)])
    source = (TEMPLATES / "model.jinja").read_text().replace("<end_of_turn>", "\0")
    options = {"input": path, "tokenizer": "bytes", "chat_template": write_lines(tmp_path / "t.jinja", [source])}
    with pytest.raises(InputError, match=f"in.jsonl, line 3: .*{message}"):
        job(**options)
    assert job(**options, on_error="skip")["counts"] == {"read": 2, "kept": 1, "dropped": {reason: 1}}
    assert "in.jsonl\t3" in (tmp_path / f"out/dropped_{reason}.tsv").read_text()


def test_whole_packing_ends_after_a_whole_answer_or_drops_and_counts_both(job, tmp_path):
    chats = random_chats(120)
    job(chats, "plain")
    kept, truncated = [], 0
    for row in job.rows("plain/train"):
        ids, labels = row["input_ids"], row["labels"]
        ends = [at for at in range(1, len(ids)) if labels[at - 1] >= 0 > labels[at]]
        if length := max((end for end in [*ends, len(ids)] if end <= 60), default=0):
            kept.append((tuple(ids[:length]), tuple(labels[:length])))
            truncated += length < len(ids)
    late = chat("Why?", "word " * 80)
    summary = job([late, *chats], pack="whole", seq_len=60, shuffle=True, shard_size="9kB")
    assert Counter(pieces(job.rows())) == Counter(kept)
    assert summary["counts"] == {"read": 121, "kept": len(kept), "dropped": {"no_label": 121 - len(kept)}}
    assert (tmp_path / "out/dropped_no_label.tsv").read_text().count("in.jsonl") == 121 - len(kept) > 0
    assert summary["details"]["truncated_conversations"] == truncated > 0
    assert summary["details"]["train"]["labels"] == sum(label >= 0 for _, labels in kept for label in labels)
    assert any("does not end within --seq_len" in each and "line 1." in each for each in summary["findings"])
    assert "tokenize" not in computed(job([late, *chats], pack="whole", seq_len=90, shard_size="9kB"))
    with pytest.raises(InputError, match="No conversation has a whole answer within its first 5 tokens"):
        job([late], pack="whole", seq_len=5)


def test_the_first_token_of_a_piece_is_never_a_label(job):
    job(random_chats(30), "plain")
    stream = [label for row in job.rows("plain/train") for label in row["labels"]]
    job(random_chats(30), pack="concat", seq_len=16)
    assert max(stream[::16]) >= 0
    expected = [-100 if place % 16 == 0 else label for place, label in enumerate(stream[: len(stream) // 16 * 16])]
    assert [label for row in job.rows() for label in row["labels"]] == expected


@pytest.mark.parametrize("packing", [{}, {"pack": "whole", "seq_len": 128, "append_eod": True}])
def test_megatron_and_jsonl_hold_the_same_labels(job, tmp_path, packing):
    options = {"valid_fraction": 0.2, "shard_size": "5kB", **packing}
    for form in "parquet", "megatron", "jsonl":
        job(random_chats(40), form, format=form, **options)
    for folder, stem in ("train", "corpus"), ("valid", "valid"):
        rows = job.rows(f"parquet/{folder}")
        assert items_of(tmp_path / "megatron" / stem) == [row["input_ids"] for row in rows]
        assert items_of(tmp_path / f"megatron/{stem}_labels") == [row["labels"] for row in rows]
        assert IndexedFile(tmp_path / f"megatron/{stem}_labels")[0].dtype == "<i4"
        lines = (tmp_path / f"jsonl/{stem}.jsonl").read_text().splitlines()
        assert lines == [json.dumps({"tokens": row["input_ids"], "labels": row["labels"]}) for row in rows]
    done = command("verify", tmp_path / "megatron")
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_appended_separator_that_ends_the_answer_is_still_learned(job, smol):
    job([chat("a", "b")], chat_template=TEMPLATES / "brackets.jinja", append_eod=True, eod_token="<|im_end|>")
    assert learned(smol, job.rows()[0]["labels"]) == [" b<|im_end|>"]


def test_duplicates_are_found_across_spellings_and_never_straddle_the_split(job, tmp_path):
    chats = random_chats(40)
    again = [{"id": 1, "messages": [dict(reversed(message.items())) for message in messages]} for messages in chats]
    inputs = [write_chats(tmp_path / "a.jsonl", chats), write_lines(tmp_path / "b.jsonl", map(json.dumps, again))]
    [finding] = job(input=inputs, valid_fraction=0.3)["findings"]
    assert "Duplicate documents: 40 of 80" in finding
    train, valid = ({tuple(row["input_ids"]) for row in job.rows(f"out/{name}")} for name in ("train", "valid"))
    assert valid
    assert not train & valid
    assert job(input=inputs, dedup=True)["counts"]["dropped"] == {"duplicate": 40}


def test_filters_compare_the_dialogue_and_not_the_system_prompt(job, tmp_path):
    system = " ".join(f"rule{number}" for number in range(400))
    texts = [" ".join(f"w{number}x{word}" for word in range(60)) for number in range(4)]
    chats = [chat(text, "Yes.", system=system) for text in texts]
    held = write_lines(tmp_path / "held.jsonl", [json.dumps({"question": texts[2]})])
    options = {"near_dedup": True, "exclude": held, "exclude_key": "question", "on_error": "skip"}
    summary = job([chat("no answer"), *chats, chat(texts[0].upper(), "Yes!")], **options)
    assert summary["counts"]["dropped"] == {"no_assistant_turn": 1, "excluded": 1, "near_duplicate": 1}
    job([chats[0], chats[1], chats[3]], "expected")
    assert job.rows() == job.rows("expected/train")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"format": name}, "cannot store labels") for name in ("fairseq", "nanogpt", "infoxlm")),
        ({"tokenizer": "", "chat_template": "t.jinja"}, "--chat_template needs --tokenizer"),
        ({"columns": ["q", "a"]}, "--chat_key or --columns, not both"),
        ({"keep_empty": True, "format": "megatron"}, "cannot go with --chat_key"),
        ({"text_key": "body"}, "cannot go with --text_key"),
    ],
)
def test_options_that_cannot_go_together_are_refused(job, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        job([chat("a", "b")], **{"tokenizer": SMOL} | options)
    assert not (tmp_path / "out").exists()


def test_each_source_may_keep_its_messages_in_its_own_field(job, tmp_path):
    chats = [chat("a", "b"), chat("c", "d")]
    job(chats, "expected")
    pyarrow.parquet.write_table(pyarrow.table({"turns": chats[1:]}), tmp_path / "b.parquet")
    sources = {"a": write_chats(tmp_path / "a.jsonl", chats[:1]), "b": tmp_path / "b.parquet"}
    job(sources=sources, source_keys={"b": "turns"})
    assert job.rows() == job.rows("expected/train")


def test_a_filter_keeps_drops_and_replaces_conversations(job, tmp_path):
    def keep(messages):
        if messages[-1]["content"] == "Sorry.":
            return False
        # The template would reject the tool call.
        return [each for each in messages if each["role"] != "system" and "tool_calls" not in each]

    asked = [{"from": "human", "value": "c"}, {"from": "gpt", "value": "Sorry."}]
    chats = [asked, chat("a", "b", system="Be brief."), chat("no answer"), [*chat("d", "e"), CALL], chat("A", "B")]
    summary = job(chats, filter=keep, on_error="skip", near_dedup=True)
    assert summary["counts"]["dropped"] == {"filtered": 1, "no_assistant_turn": 1, "near_duplicate": 1}
    listing = (tmp_path / "out/dropped_filtered.tsv").read_text()
    assert listing == f"file\tline\trule\tvalue\n{tmp_path / 'in.jsonl'}\t1\t\t\n"
    assert "in.jsonl, line 3" in str(summary["warnings"])
    job([chat("a", "b"), chat("d", "e")], "expected")
    assert job.rows() == job.rows("expected/train")


@pytest.mark.parametrize("answer", ["text", chat("no answer"), [*chat("a"), {"role": "assistant", "content": [{1}]}]])
def test_a_filter_must_return_a_conversation(job, answer):
    with pytest.raises(InputError, match=r"in.jsonl, line 1: --filter .* a list of .* messages"):
        job([chat("a", "b")], filter=lambda messages: answer, on_error="skip")
