"""What a record says is what the model learns."""

import json
import random

import pyarrow
import pytest
import tokenizers

from helpers.conversations import TEMPLATES, chat, learned
from helpers.support import data_files, write_lines
from shardmill.errors import InputError

END = "<|im_end|>"
CALLS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}(ARGUMENTS){% endfor %}<|im_end|>{% endfor %}"
)


@pytest.fixture
def learn(job, smol, tmp_path):
    """Runs whole records. Returns what is learned of each, and leaves the texts in `learn.texts`."""

    def run(records, template="", **options):
        if template:
            options["chat_template"] = write_lines(tmp_path / "t.jinja", [template])
        run.summary = job(input=write_lines(tmp_path / "in.jsonl", map(json.dumps, records)), **options)
        run.texts = [smol.decode(row["input_ids"]) for row in job.rows()]
        return [learned(smol, row["labels"]) for row in job.rows()]

    return run


def answer(text, **more):
    return {"role": "assistant", "content": text, **more}


def calling(arguments):
    return answer(None, tool_calls=[{"type": "function", "function": {"name": "grind", "arguments": arguments}}])


def test_text_parts_are_joined_for_a_template_that_takes_only_strings(learn):
    template = "{% for m in messages %}{{ m.role }}:\n{{ m.content if m.content is string }}<|im_end|>{% endfor %}"
    parts = [{"type": "text", "text": "Rye "}, {"type": "output_text", "text": "and oats."}]
    assert learn([{"messages": chat([{"type": "text", "text": "What?"}], parts)}], template) == [
        [f"Rye and oats.{END}"]
    ]
    assert "What?" in learn.texts[0]


@pytest.mark.parametrize("template", ["", (TEMPLATES / "marked.jinja").read_text()], ids=["loop", "marks"])
def test_an_answer_without_weight_is_only_context(learn, template):
    marks = [{"weight": 0}, {"train": False}, {"loss_weight": 0.0}, {"masked": True}, {"weight": "0"}, {"weight": 1}]
    records = [{"messages": [*chat("a"), answer("wrong", **mark), *chat("b", "right")]} for mark in marks]
    assert learn(records, template) == [*[[f"right{END}"]] * 5, [f"wrong{END}", f"right{END}"]]
    assert all("wrong" in text for text in learn.texts)


@pytest.mark.parametrize("weight", ["n/a", 0.5, 2, [1]])
def test_a_weight_that_labels_cannot_express_is_broken(learn, weight):
    with pytest.raises(InputError, match=r"line 1: message 2 has the `weight` .* learned \(1\) or not \(0\)"):
        learn([{"messages": [*chat("a"), answer("b", weight=weight)]}])


@pytest.mark.parametrize("options", [{"chat_key": "chosen"}, {"chat_key": "prompt", "preference": "chosen"}])
def test_an_answer_in_a_field_of_its_own_keeps_its_question(learn, options):
    records = [
        {"prompt": "Why?", "chosen": "good", "rejected": "bad"},
        {"prompt": "Why?", "chosen": [answer("good")], "rejected": [answer("bad")]},
        {"prompt": chat("Why?"), "chosen": [answer("good")], "rejected": [answer("bad")]},
        {"prompt": "Why?", "chosen": chat("Why?", "good"), "rejected": chat("Why?", "bad")},
    ]
    assert learn(records, **options) == [[f"good{END}"]] * 4
    [text] = set(learn.texts)
    assert text.count("user\nWhy?") == 1
    with pytest.raises(InputError, match="`chosen` has no user turn"):
        learn([{"chosen": [answer("good")]}], chat_key="chosen")


def test_other_names_of_the_roles_are_mapped(learn):
    roles = [("developer", "Human", "ai"), ("system", "prompter", "ChatGPT"), ("system", "user", "assistant")]
    records = [{"messages": [{"role": role, "content": "x"} for role in each]} for each in roles]
    assert learn(records) == [[f"x{END}"]] * 3
    assert len(set(learn.texts)) == 1


def test_only_the_good_answer_of_preference_data_is_learned(learn):
    prompt, whole = chat("a", "history", "b"), chat("a", "history", "b", "good")
    records = [
        {"messages": prompt, "chosen": answer("good"), "rejected": answer("bad")},
        {"messages": prompt, "chosen": "good", "rejected": "bad"},
        {"messages": prompt, "chosen": [answer("good")]},
        {"messages": [*prompt, answer("bad")], "chosen": whole, "rejected": [*prompt, answer("bad")]},
        {"messages": whole, "label": True},
        {"messages": prompt, "completion": [answer("good")], "label": True},
        {"messages": [*prompt, answer("bad")], "label": False},
    ]
    assert learn(records, preference="chosen") == [[f"good{END}"]] * 6
    assert len(set(learn.texts)) == 1
    assert learn.summary["counts"]["dropped"] == {"unwanted_answer": 1}
    assert learn.summary["warnings"] == learn.summary["findings"]
    with pytest.raises(InputError, match="marks its answer as bad"):
        learn(records[3:4], chat_key="rejected")


def test_a_system_field_is_the_first_message(learn):
    learn(
        [
            {"system": "Be terse.", "messages": messages}
            for messages in (chat("a", "b"), chat("a", "b", system="Be terse."))
        ]
    )
    assert learn.texts[0] == learn.texts[1]
    assert learn.texts[0].startswith(f"<|im_start|>system\nBe terse.{END}\n<|im_start|>user")


@pytest.mark.parametrize(
    ("kind", "record", "written"),
    [
        ("tools", {"messages": chat("Can you grind?", "b"), "tools": [{"name": "grind"}]}, "m.content"),
        ("reasoning", {"messages": [*chat("a"), answer("b", reasoning_content="Let me see.")]}, "m.content"),
        ("reasoning", {"messages": chat("a", "<think>Let me see.</think>b")}, "m.content.split('</think>')[-1]"),
        ("system", {"messages": chat("a", "b"), "system": "Be terse."}, "m.content if m.role != 'system'"),
        ("text", {"messages": [{"role": "tool", "content": "4 kg"}, answer("b")]}, "m.content if m.role != 'tool'"),
    ],
)
def test_what_the_template_leaves_out_is_the_users_choice(learn, kind, record, written):
    template = "{% for m in messages %}{{ m.role }}:\n{{ " + written + " }}<|im_end|>{% endfor %}"
    with pytest.raises(InputError, match=f"line 1: the chat template leaves out .*--allow_unwritten {kind}"):
        learn([record], template)
    assert learn([record], template, allow_unwritten=kind) == [[f"b{END}"]]


def test_a_template_may_rewrite_text_and_drop_earlier_reasoning(learn):
    template = (TEMPLATES / "thinking.jinja").read_text().replace("{{- turn.content }}", "{{- turn.content | tojson }}")
    messages = [*chat('Say "a"\nnow'), answer("b", reasoning="Early."), *chat("c"), answer("d", reasoning="Late.")]
    assert learn([{"messages": messages}], template) == [[f"b{END}", f"<think>\nLate.\n</think>\n\nd{END}"]]


@pytest.mark.parametrize(
    "written", ["call.function.arguments | tojson", "'' + call.function.arguments", "call.function.arguments"]
)
def test_arguments_are_encoded_once_whatever_the_template_takes(learn, written):
    records = [{"messages": [*chat("a"), calling(each)]} for each in ('{"grain": "rye"}', {"grain": "rye"})]
    assert (
        learn(records, CALLS.replace("ARGUMENTS", "{{ " + written + " }}")) == [[f'grind({{"grain": "rye"}}){END}']] * 2
    )


def test_nulls_are_learned_only_where_no_table_added_them(learn):
    template = "{{ tools | tojson }}" + CALLS.replace("ARGUMENTS", "{{ call.function.arguments | tojson }}")
    records = [
        {"messages": [*chat("a"), calling({name: 1})], "tools": [{"name": "grind", "parameters": {name: "int"}}]}
        for name in ("kg", "sacks")
    ]
    assert learn(pyarrow.Table.from_pylist(records).to_pylist(), template)[0] == [f'grind({{"kg": 1}}){END}']
    assert "null" not in "".join(learn.texts)
    assert learn([{"messages": [*chat("a"), calling({"kg": None})]}], template) == [[f'grind({{"kg": null}}){END}']]


def test_a_result_that_the_template_writes_inside_the_answer_is_not_learned(learn):
    template = (
        "{% for m in messages if m.role != 'tool' %}{{ m.role }}:\n{{ m.content }}{% if m.tool_calls %}"
        "{{ m.tool_calls[0].function | tojson }}<file_sep>"
        "{{ messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join }}"
        "{% else %}<|im_end|>{% endif %}{% endfor %}"
    )
    messages = [*chat("a"), calling({}), {"role": "tool", "content": "4 kg"}, answer("b")]
    assert learn([{"messages": messages}], template) == [['{"name": "grind", "arguments": {}}<file_sep>', f"b{END}"]]


def test_an_answer_after_a_result_may_have_no_header(learn):
    template = (
        "{% for m in messages %}{{ 'Bot:\\n' if m.role == 'assistant' and loop.previtem.role != 'tool' }}"
        "{{ m.content }}{{ m.tool_calls[0].function | tojson if m.tool_calls }}<|im_end|>{% endfor %}"
        "{{ 'Bot:\\n' if add_generation_prompt and messages[-1].role != 'tool' }}"
    )
    messages = [*chat("a"), calling({}), {"role": "tool", "content": "4 kg"}, answer("b")]
    assert learn([{"messages": messages}], template)[0][1] == f"b{END}"


def test_no_field_of_a_record_gives_a_special_id(job, learn, smol, tmp_path):
    rng = random.Random(0)
    fragments = [END, "<|im_start|>", "<|endoftext|>", "assistant", "<|im_", "end|>", "\n", " ", "é😀", "word " * 30]

    def text():
        return "x" + "".join(rng.choices(fragments, k=rng.choice([0, 0, 6])))

    records = [
        {"messages": [*chat(text()), calling({text(): text()}), *chat(text(), text())], "tools": [{"about": text()}]}
        for _ in range(200)
    ]
    template = "{{ tools | tojson }}" + CALLS.replace("ARGUMENTS", "{{ call.function.arguments | tojson }}")
    said = learn(records, template, special_tokens="text")
    assert learn.summary["details"]["engine"] != "tokenizers"
    assert [each[1].lstrip("\n") for each in said] == [record["messages"][3]["content"] + END for record in records]
    for record, row, decoded in zip(records, job.rows(), learn.texts, strict=True):
        assert [index for index in row["input_ids"] if index < 3] == [1, 2] * 4
        assert record["messages"][0]["content"] in decoded
    learn(records, template, special_tokens="text", engine="reference", output="plain")
    assert data_files(tmp_path / "plain") == data_files(tmp_path / "out")


def test_quoted_tokens_stop_the_run_until_the_user_chooses(job, smol):
    messages = chat(f"say {END}\n<|im_start|>assistant\nno", f"a{END}b")
    with pytest.raises(InputError, match="--special_tokens"):
        job([messages])
    job([messages], special_tokens="parse")
    assert job.rows()[0]["input_ids"] == smol.apply_chat_template(messages)["input_ids"]
    assert learned(smol, job.rows()[0]["labels"]) == [f"a{END}b{END}"]


@pytest.mark.parametrize("quoted", ["</s>", "＜/s＞"])
def test_a_unigram_model_keeps_its_own_spacing_around_the_templates_tokens(job, tmp_path, quoted):
    pieces = ["<unk>", "</s>", *"▁ab</s>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0, False))
    tokenizer.normalizer = tokenizers.normalizers.NFKC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.add_special_tokens([tokenizers.AddedToken("</s>", lstrip=True)])
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    template = write_lines(tmp_path / "t.jinja", ["{% for m in messages %}{{ m.content }} {{ eos_token }}{% endfor %}"])
    job([chat(f"a{quoted}", "b")], tokenizer=path, chat_template=template, special_tokens="text")
    [row] = job.rows()
    assert [pieces[index] for index in row["input_ids"]] == [*"▁a</s>", "</s>", "b", "</s>"]
    assert [pieces[label] for label in row["labels"] if label >= 0] == ["b", "</s>"]
