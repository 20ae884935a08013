"""The examples of docs/architecture.md, installed as a package of their own, work through the real command."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from helpers.support import ROOT, command, write_lines

PAGE = (ROOT / "docs/architecture.md").read_text()
*PARTS, FLOW = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def package(tmp_path, monkeypatch):
    [project] = (tomllib.loads(text)["project"] for text in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
    (metadata := tmp_path / "site/my_parts-1.dist-info").mkdir(parents=True)
    write_lines(metadata / "METADATA", ["Name: my-parts", "Version: 1"])
    groups = project["entry-points"].items()
    write_lines(metadata / "entry_points.txt", [f"[{g}]\n{n} = {e[n]}" for g, e in groups for n in e])
    (tmp_path / "site/my_parts.py").write_text("\n\n".join(PARTS))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), *sys.path]))
    monkeypatch.chdir(tmp_path)


def test_a_reader_a_step_and_a_format_from_another_package(package, tmp_path):
    shown = " ".join(command("corpus", "--help").stdout.split())
    for summary in "Lines of the form `title: text`.", "mostly in capital letters.", "A line of ids per item.":
        assert summary in shown

    write_lines(tmp_path / "in.notes", ["a: mill", "b: LOUD", "c: Wheel"])
    job = ["--input", "in.notes", "--tokenizer", "bytes", "--steps", "capitals", "--format", "ids"]
    done = command("corpus", *job, "--output", "out")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/train.ids").read_text() == "109 105 108 108\n87 104 101 101 108\n"
    assert (tmp_path / "out/dropped_capitals.tsv").read_text().endswith("in.notes\t2\tmax_share\t1\n")
    report = (tmp_path / "out/report.html").read_text()
    assert "Drops a document that is mostly in capital letters." in report
    assert "LOUD" in report

    assert re.search(r"in\.notes, line 3.*Wheel", command("inspect", "out", "--item", 1).stdout, re.DOTALL)
    assert command("verify", "out").returncode == 0
    # verify reads the file with the format's own reader, and not only its digests.
    (tmp_path / "site/my_parts.py").write_text("\n\n".join(PARTS).replace("int(word)", "int(word, 2)"))
    done = command("verify", "out")
    assert done.returncode == 1
    assert "train.ids is damaged: invalid literal" in done.stdout + done.stderr


def test_the_fifth_flow_runs_on_the_pool(tmp_path, prefect_server):
    (tmp_path / "fifth.py").write_text(FLOW)
    write_lines(tmp_path / "in.txt", ["grüß", "dich"])
    script = "from fifth import shout; shout(input='in.txt', output='out', shard_size='4B')"
    environment = os.environ | prefect_server.environment | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "out/loud.txt").read_text() == "GRÜSS\nDICH\n"
    assert command("verify", tmp_path / "out").returncode == 0


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("stream.write(", "print(", "The format Ids raised ValueError: `write` wrote nothing"),
        (".encode() +", " +", "The format Ids raised TypeError: .*my_parts.py, line"),
        (
            "class Ids",
            "class Other",
            "The entry point `ids = my_parts:Ids` in shardmill.token_formats cannot be loaded",
        ),
        ("line.split()", "line.split()[1:]", "train.ids reads back as 3 tokens, but 4 were written"),
    ],
)
def test_a_faulty_format_is_named(package, tmp_path, right, wrong, message):
    (tmp_path / "site/my_parts.py").write_text("\n\n".join(PARTS).replace(right, wrong))
    write_lines(tmp_path / "in.txt", ["mill"])
    job = ["--input", "in.txt", "--tokenizer", "bytes", "--format", "ids", "--output", "out", "--runner", "inline"]
    done = command("corpus", *job)
    assert re.search(message, (done if done.returncode else command("verify", "out")).stderr)
