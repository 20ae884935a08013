import pytest

from shardmill.errors import InputError
from shardmill.options.yaml_files import add_settings, compose


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("\tinput: a", r"line 2: not valid YAML: found character '\\t'"),
        ("input:\xa0a", r"line 4: not valid YAML: could not find expected ':' \(.* in line 2\)"),
        ("input: *.jsonl", "line 2: not valid YAML: .*while scanning an alias"),
        ("input:\n  - **/a", "line 3: not valid YAML: .*while scanning an alias"),
        ("cron: @daily", "line 2: not valid YAML: found character '@'"),
        (r'input: "C:\data"', "line 2: not valid YAML: found unknown escape character 'd'"),
        ("input: a: b", "line 2: not valid YAML: mapping values"),
        ("<<: a", "line 2: not valid YAML: expected a mapping"),
    ],
)
def test_a_syntax_error_is_named_with_its_line(encoding, line, message):
    with pytest.raises(InputError, match=f"job.yaml, {message}"):
        compose("job.yaml", f"output: out\r\n{line}\r\n\r\ndedup: true\r\n".encode(encoding))


def settings_of(text):
    settings = {}
    add_settings(settings, "job.yaml", compose("job.yaml", text.encode()), ["input", "max_pos", "output"])
    return {key: (setting.value, setting.origin) for key, setting in settings.items()}


def nested_aliases(template):
    levels = [f"&a{level + 1} " + template.format(", ".join([f"*a{level}"] * 9)) for level in range(12)]
    return f"input: [&a0 {{x: y}}, {', '.join(levels)}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input: " + "[" * 100_000, "nested too deeply"),
        ("input: " + "[" * 20 + "]" * 20, "nested too deeply"),
        ("input: &a [*a]", "contains itself"),
        (nested_aliases("[{}]"), "aliases expand to more than"),
        (nested_aliases("[{}]") + "*a12 : b", "used as a key"),
    ],
    ids=["very deep", "deep", "cycle", "aliases", "aliases as a key"],
)
def test_a_value_without_bounds_is_refused(text, message):
    with pytest.raises(InputError, match=f"job.yaml.*{message}"):
        settings_of(text)


def test_merges_of_merges_do_not_multiply():
    assert settings_of(nested_aliases("{{<<: [{}]}}"))["input"][0] == [{"x": "y"}] * 13


def test_a_written_key_overrides_a_merged_one_and_the_first_merge_wins():
    assert settings_of("max_pos: 8\n<<:\n  - {max-pos: 9, input: a}\n  - {input: b, output: c}") == {
        "max_pos": ("8", "job.yaml, line 1"),
        "input": ("a", "job.yaml, line 3"),
        "output": ("c", "job.yaml, line 4"),
    }
