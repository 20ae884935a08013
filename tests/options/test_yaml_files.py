import pytest

from shardmill.options.declare import OptionError
from shardmill.options.yaml_files import compose


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("\tinput: a", "line 2: YAML takes no tab"),
        ("input:\ta", "line 2: YAML takes no tab"),
        ("input:\xa0a", "line 2: this has a no-break space"),
        ("input: *.jsonl", "line 2: YAML needs quotes"),
        ("input:\n  - **/a", "line 3: YAML needs quotes"),
        ("cron: @daily", "line 2: YAML needs quotes"),
        (r'input: "C:\data"', "line 2: in double quotes a backslash"),
        ("input: a: b", "line 2: not valid YAML: mapping values"),
    ],
)
def test_a_slip_is_named_with_its_line(encoding, line, message):
    with pytest.raises(OptionError, match=f"job.yaml, {message}"):
        compose("job.yaml", f"output: out\r\n{line}\r\n\r\ndedup: true\r\n".encode(encoding))
