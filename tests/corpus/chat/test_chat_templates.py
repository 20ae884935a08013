"""Ids equal transformers', and labels are what the assistant says, whatever the template's style."""

import json
from datetime import date

import pytest

from helpers.conversations import SMOL, TEMPLATES, answers_of, chat, learned, random_chats
from helpers.support import XLMR, data_files, write_lines
from shardmill.errors import InputError

MARKS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "[INST]", "[/INST]"]
MARKS += ["<start_of_turn>", "<end_of_turn>"]
LOOP = "{% for m in messages %}BODY{% endfor %}"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """SmolLM2's tokenizer with the special tokens of the other styles."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_tokens(MARKS, special_tokens=True)
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": source_of("headers")}
    tokenizer.folder = tmp_path_factory.mktemp("extended")
    tokenizer.save_pretrained(tokenizer.folder)
    return tokenizer


def source_of(style):
    return (TEMPLATES / f"{style}.jinja").read_text()


def test_smollm2_gives_the_ids_of_transformers_on_both_engines(job, smol, tmp_path):
    chats = random_chats(300)
    summary = job(chats)
    assert summary["details"]["engine"] != "tokenizers"
    assert (summary["warnings"], summary["findings"]) == ([], [])
    for messages, row in zip(chats, job.rows(), strict=True):
        assert row["input_ids"] == smol.apply_chat_template(messages)["input_ids"]
        assert learned(smol, row["labels"]) == [f"{answer}<|im_end|>" for answer in answers_of(messages)]
        assert all(label in (-100, id) for id, label in zip(row["input_ids"], row["labels"], strict=True))
    job(chats, "plain", engine="reference", shard_size="20kB")
    assert data_files(tmp_path / "plain") == data_files(tmp_path / "out")


@pytest.mark.parametrize(
    ("style", "form"),
    [
        ("headers", "{}<|eot_id|>"),
        ("brackets", " {}<|im_end|>"),
        ("model", "{}<end_of_turn>"),
        ("marked", "{}<|im_end|>"),
    ],
)
def test_each_style_labels_the_answers_and_their_end_tokens(job, extended, style, form):
    chats = [*random_chats(30), chat(" padded\n", "\n trimmed ", "again", "trimmed")]
    assert job(chats, tokenizer=extended.folder, chat_template=TEMPLATES / f"{style}.jinja")["warnings"] == []
    for messages, row in zip(chats, job.rows(), strict=True):
        theirs = extended.apply_chat_template(
            messages, chat_template=source_of(style), return_assistant_tokens_mask=style == "marked"
        )
        assert row["input_ids"] == theirs["input_ids"]
        assert learned(extended, row["labels"]) == [form.format(answer.strip()) for answer in answers_of(messages)]
        if style == "marked":
            assert [label != -100 for label in row["labels"]] == theirs["assistant_masks"]


def test_a_template_that_rewrites_earlier_turns(job, smol):
    chats = [chat("1?", "<think>first</think> one", "2?", "<think>second</think> two"), chat("3?", "three")]
    chats.append([*chat("4?"), {"role": "assistant", "content": "four", "reasoning": "fourth"}])
    job(chats, chat_template=TEMPLATES / "thinking.jinja")
    expected = smol.apply_chat_template(chats, chat_template=source_of("thinking"))["input_ids"]
    assert [row["input_ids"] for row in job.rows()] == expected
    assert [learned(smol, row["labels"]) for row in job.rows()] == [
        ["one<|im_end|>", "<think>\nsecond\n</think>\n\ntwo<|im_end|>"],
        ["<think>\n\n</think>\n\nthree<|im_end|>"],
        ["<think>\nfourth\n</think>\n\nfour<|im_end|>"],
    ]


@pytest.mark.parametrize("kind", ["jsonl", "sharegpt", "parquet"])
def test_tools_and_calls_go_through_the_template_for_tools(job, extended, tmp_path, kind):
    tools = [{"name": "größe", "parameters": {"city": "<text>"}}, {"name": "add", "parameters": {"terms": "list"}}]
    call = {"name": "größe", "arguments": {"city": "Ulm"}}
    messages = [*chat("How large?"), {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}]
    messages += [{"role": "tool", "content": "119"}, {"role": "assistant", "content": "119 km²"}]
    record = {"messages": messages, "tools": tools}
    if kind == "sharegpt":
        turns = {"human": "How large?", "function_call": json.dumps(call), "observation": "119", "gpt": "119 km²"}
        record = {"messages": [{"from": who, "value": text} for who, text in turns.items()], "tools": json.dumps(tools)}
    path = write_lines(tmp_path / f"in.{kind}", [json.dumps(record)])
    if kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), path)
    job(input=path, tokenizer=extended.folder)
    [row] = job.rows()
    assert row["input_ids"] == extended.apply_chat_template(messages, tools=tools)["input_ids"]
    assert learned(extended, row["labels"]) == [
        f"{json.dumps(call, ensure_ascii=False)}<|eom_id|>",
        "119 km²<|eot_id|>",
    ]


@pytest.mark.outside
def test_a_tokenizer_that_normalizes_is_aligned_by_the_reference(job):
    from transformers import AutoTokenizer

    xlmr, messages = AutoTokenizer.from_pretrained(XLMR), chat("ﬁrst  ½?", "one  half", "and?", "no more")
    job([messages], tokenizer=XLMR, chat_template=TEMPLATES / "brackets.jinja")
    [row] = job.rows()
    assert row["input_ids"] == xlmr.apply_chat_template(messages, chat_template=source_of("brackets"))["input_ids"]
    assert learned(xlmr, row["labels"]) == ["one half</s>", "no more</s>"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (LOOP.replace("BODY", "{{ m.role }}: {{ m.content }}") + "{{ eos_token }}", " yes<|im_end|>"),
        (LOOP.replace("BODY", "{{ m.role }}:\n{{ m.content }}<|im_end|><|im_start|>"), "yes<|im_end|>"),
        (
            "{{ messages[0].content }}\n{% generation %}{{ messages[-1].content }}{% endgeneration %}<|im_end|>",
            "yes<|im_end|>",
        ),
        (LOOP.replace("BODY", "{{ m.role }}:\n{{ m.content }}<repo_name><|im_end|>"), "yes<repo_name><|im_end|>"),
    ],
    ids=["after the loop", "before the next header", "outside the marks", "after another special token"],
)
def test_the_end_token_is_a_label_wherever_it_is_written(job, smol, tmp_path, source, expected):
    job([chat("Well?\n", "yes")], chat_template=write_lines(tmp_path / "t.jinja", [source]))
    assert learned(smol, job.rows()[0]["labels"]) == [expected]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages | map(attribute='content') | join(eos_token) }}", "does not show where the assistant's turns"),
        ("{% set all %}" + LOOP.replace("BODY", "{{ m.content }}") + "{% endset %}{{ all }}", "write 0 turns for 2"),
        (LOOP.replace("BODY", "{{ m.role }}"), "does not write an answer"),
        ("{% set a %}x{% generation %}y{% endgeneration %}{% endset %}{{ a }}", "in a macro or in another block"),
        ("\n{% for m in %}", r"t.jinja, line 2: not valid Jinja"),
        ("{{ messages.pop() }}", "unsafe"),
        (source_of("model"), "does not end an answer with a special token"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused_before_any_work(job, tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        job([chat("a", "b")], chat_template=write_lines(tmp_path / "t.jinja", [source]))
    assert not list(tmp_path.glob("out/.shardmill/tokenize*"))


def test_a_conversation_whose_turns_are_lost_is_named(job, tmp_path):
    source = LOOP.replace("BODY", "{% if m.content != 'hidden' %}{{ m.content }}<|im_end|>{% endif %}")
    with pytest.raises(InputError, match=r"line 2: .* 1 turns for 2 messages"):
        job([chat("a", "b"), chat("a", "hidden", "c", "d")], chat_template=write_lines(tmp_path / "t.jinja", [source]))


def test_the_date_is_fixed_and_can_be_set(job, smol, tmp_path):
    source = "{{ strftime_now('%d %b %Y') }}" + source_of("marked")
    path = write_lines(tmp_path / "tokenizer_config.json", [json.dumps({"chat_template": source})])
    for options, written in ({}, "26 Jul 2024"), ({"chat_date": date(2031, 2, 3)}, "03 Feb 2031"):
        assert job([chat("a", "b")], chat_template=path, **options)["warnings"] == []
        assert smol.decode(job.rows()[0]["input_ids"]).startswith(written)
    with pytest.raises(InputError, match="expected a date"):
        job([chat("a", "b")], chat_date="today")


def test_a_model_that_stops_at_the_next_role_learns_to(job, extended, tmp_path):
    source = LOOP.replace(
        "BODY",
        "{{ {'user': '[INST]', 'assistant': '[/INST]', 'tool': '<|eom_id|>'}[m.role] ~ m.content }}"
        "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}",
    )
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}
    chats = [chat("a", "b", "c", "d"), [*chat("a"), call], [*chat("a"), call, {"role": "tool", "content": "e"}]]
    job(chats, tokenizer=extended.folder, chat_template=write_lines(tmp_path / "t.jinja", [source]))
    called = ['{"name": "f", "arguments": {}}<|eom_id|>']
    assert [learned(extended, row["labels"]) for row in job.rows()] == [["b[INST]", "d[INST]"], called, called]
    assert extended.decode(job.rows()[0]["input_ids"]) == "[INST]a[/INST]b[INST]c[/INST]d[INST]"


def test_a_tokenizer_without_a_template_is_refused(job):
    with pytest.raises(InputError, match="bytes has no chat template"):
        job([chat("a", "b")], tokenizer="bytes")
