"""Fine-tuning records in their published shapes, with and without a tokenizer."""

import csv
import json

import pyarrow.parquet
import pytest

import shardmill
from helpers.conversations import chat, learned
from helpers.support import write_lines
from shardmill.errors import InputError

END = "<|im_end|>"
ASKED, GOOD, BAD = chat("Q"), chat("Q", "Good")[1:], chat("Q", "Bad")[1:]
PAIR = {"prompt": ASKED, "chosen": GOOD, "rejected": BAD}
ALPACA = {"instruction": "Add", "input": "1 2", "output": "3", "system": "Be brief.", "history": [["Hi", "Hello"]]}


def saved(path, records):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="") as stream:
            writer = csv.writer(stream, delimiter="," if path.suffix == ".csv" else "\t")
            writer.writerow(records[0])
            writer.writerows([v if isinstance(v, str) else json.dumps(v) for v in each.values()] for each in records)
    else:
        write_lines(path, list(map(json.dumps, records)))
    return path


@pytest.fixture
def tokens(job, tmp_path):
    def run(records, suffix="jsonl", **options):
        job(input=saved(tmp_path / f"in.{suffix}", records), chat_key="", **options)
        return job.rows()

    return run


@pytest.fixture
def text(tmp_path):
    def run(records, suffix="jsonl", **options):
        path = saved(tmp_path / f"in.{suffix}", records)
        run.summary = shardmill.run("corpus", input=path, output=tmp_path / "text", runner="inline", **options)
        return run.read("corpus")

    run.read = lambda stem: list(map(json.loads, (tmp_path / f"text/{stem}.jsonl").read_text().splitlines()))
    return run


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "csv", "tsv"])
@pytest.mark.parametrize(
    ("record", "options", "messages", "answers"),
    [
        ({"id": 1, "messages": chat("a", "b", "c", "d")}, {}, chat("a", "b", "c", "d"), ["b", "d"]),
        (ALPACA, {}, chat("Hi", "Hello", "Add\n1 2", "3", system="Be brief."), ["Hello", "3"]),
        (ALPACA, {"train_on": "last"}, chat("Hi", "Hello", "Add\n1 2", "3", system="Be brief."), ["3"]),
        ({"prompt": "[1, 2]", "completion": '{"a": 1}'}, {}, chat("[1, 2]", '{"a": 1}'), ['{"a": 1}']),
        ({"prompt": chat("a", "b", "Q"), "completion": GOOD}, {}, chat("a", "b", "Q", "Good"), ["Good"]),
        ({"text": "x", "q": "a,\nb", "a": 4}, {"columns": ["q", "a"]}, chat("a,\nb", "4"), ["4"]),
        (PAIR, {"preference": "chosen"}, chat("Q", "Good"), ["Good"]),
    ],
)
def test_each_shape_is_read_from_each_kind_of_file(tokens, smol, suffix, record, options, messages, answers):
    [row] = tokens([record], suffix, **options)
    assert row["input_ids"] == smol.apply_chat_template(messages)["input_ids"]
    assert learned(smol, row["labels"]) == [answer + END for answer in answers]


def test_without_a_template_prompt_and_completion_are_joined(tokens):
    from transformers import AutoTokenizer

    gpt2 = AutoTokenizer.from_pretrained(name := "openai-community/gpt2")
    [row] = tokens([{"prompt": "The sky is", "completion": " blue."}], tokenizer=name)
    assert row["input_ids"] == gpt2("The sky is blue.<|endoftext|>")["input_ids"]
    assert learned(gpt2, row["labels"]) == [" blue.<|endoftext|>"]
    with pytest.raises(InputError, match="line 1: the tokenizer has no chat template"):
        tokens([ALPACA], tokenizer=name)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (PAIR | {"id": 1}, PAIR),
        ({"chosen": ASKED + GOOD, "rejected": ASKED + BAD}, PAIR),
        ({"chosen_messages": ASKED + GOOD, "rejected_messages": ASKED + BAD}, PAIR),
        ({"prompt": "Q", "messages": ASKED + GOOD, "chosen": ASKED + GOOD, "rejected": ASKED + BAD}, PAIR),
        ({"conversations": [{"from": "human", "value": "Q"}], "chosen": GOOD[0], "rejected": BAD[0]}, PAIR),
        ({"instruction": "Q", "input": "", "chosen": "Good", "rejected": "Bad"}, PAIR),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: Good", "rejected": "\n\nHuman: Q\n\nAssistant: Bad"}, PAIR),
        (
            {"chosen": "It is good", "rejected": "It is grim"},
            {"prompt": "It is", "chosen": " good", "rejected": " grim"},
        ),
        ({"messages": ASKED + BAD, "label": False}, {"prompt": ASKED, "completion": BAD, "label": False}),
        ({"prompt": "a", "completion": "b", "label": "False"}, {"prompt": "a", "completion": "b", "label": False}),
        ({"instruction": "Q", "output": "Good"}, {"messages": ASKED + GOOD}),
    ],
)
def test_without_a_tokenizer_records_get_trls_shapes(text, record, expected):
    assert text([record]) == [expected]


def test_good_and_last_answers_become_completions(text):
    rated = [{"messages": ASKED + BAD, "label": False}, {"messages": ASKED + GOOD, "label": True}]
    expected = [{"prompt": ASKED, "completion": GOOD}]
    assert text([*rated, PAIR], preference="chosen", dedup=True) == expected
    assert text([{"turns": ASKED + GOOD}], chat_key="turns", train_on="last") == expected
    assert "completion_only_loss=True" in text.summary["train_command"]


def test_parts_with_values_hold_reasoning_and_calls(text):
    call = {"name": "f", "arguments": {"a": 1}}
    parts = [("reasoning", "Hm"), ("text", "So"), ("tool_call", json.dumps(call))]
    answer = {"role": "assistant", "content": [{"type": kind, "value": value} for kind, value in parts]}
    [record] = text([{"messages": [*ASKED, answer]}])
    said = record["messages"][1]
    assert (said["reasoning_content"], said["content"], said["tool_calls"][0]["function"]) == ("Hm", "So", call)


def test_records_that_share_a_prompt_stay_in_one_set(text):
    records = [{"prompt": f"Q{n % 40}", "chosen": "Good", "rejected": f"Bad {n}"} for n in range(200)]
    train, valid = text(records * 2, dedup=True, valid_fraction=0.3), text.read("valid")
    assert sorted(train + valid, key=str) == sorted(records, key=str)
    assert valid
    assert {each["prompt"] for each in train}.isdisjoint(each["prompt"] for each in valid)


def test_a_filter_changes_the_messages_of_a_pair(text):
    def shout(messages):
        return [each | {"content": each["content"] + "!"} for each in messages]

    assert text([PAIR], filter=shout) == [{"prompt": chat("Q!"), "chosen": chat("", "Good!")[1:], "rejected": BAD}]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_record_with_the_text_field_is_a_document(text, suffix):
    record = {"text": "Plain", "prompt": "a", "completion": "b"}
    assert text([record], suffix) == [record]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (ALPACA | {"messages": ASKED + GOOD}, "fits two shapes: `messages`, and `instruction` with `output`"),
        ({"question": "a"}, "no known fine-tuning shape. Its fields are: question"),
        (ALPACA | {"text": "a"}, "plain document"),
        (ALPACA | {"images": ["a.png"]}, "has `images`, and only text"),
        (ALPACA | {"history": ["a"]}, "`history` is not a list"),
        ({"prompt": "", "completion": "a"}, "prompt is missing or empty"),
        ({"prompt": "a", "completion": " "}, "empty answer"),
    ],
)
def test_a_broken_record_is_named_by_file_and_line(text, second, message):
    with pytest.raises(InputError, match=f"in.jsonl, line 2: .*{message}"):
        text([ALPACA, second])
    assert len(text([ALPACA, second], on_error="skip")) == 1


def test_what_does_not_suit_the_records_is_refused(job, tokens, text, tmp_path):
    with pytest.raises(InputError, match="cannot store labels"):
        tokens([ALPACA], format="fairseq")
    with pytest.raises(InputError, match="--train_on is for fine-tuning records"):
        text([{"text": "a"}], train_on="last")
    with pytest.raises(InputError, match=r"in.jsonl holds fine-tuning records, but .*plain.jsonl"):
        job(
            input=[saved(tmp_path / "in.jsonl", [ALPACA]), saved(tmp_path / "plain.jsonl", [{"text": "a"}])],
            chat_key="",
        )


def test_a_mixture_of_shapes_is_a_finding(text):
    text([ALPACA, PAIR])
    assert "train_command" not in text.summary
    assert "several of TRL's shapes" in text.summary["findings"][0]
