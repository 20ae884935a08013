import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardmill
from flows.asm import asm
from helpers.support import ROOT, TOOLS, data_files, fairseq, items_of, sentences, snapshot, write_lines
from shardmill.cli.fairseq import jobs_of
from shardmill.errors import InputError

AWKWARD = ["", "  a\u3000b\x1cc\x85d\u2028e\f\0 ", "<s> </s> <unk> <pad> <unk>", "a\tb\xa0c\r", "tie Tie ｔie"]
PAIR = "-s de -t en --trainpref text/train"
ALL = f"{PAIR} --validpref text/dev,text/dev2 --testpref text/test,text/dev,text/dev2"
# The lines of one case run in turn, into the folder OUT.
CASES = {
    "several sets": [ALL],
    "cut": [f"{ALL} --thresholdsrc 2 --nwordstgt 11 --padding-factor 1 --workers 2"],
    "joined": [f"{ALL} --joined-dictionary --nwordssrc 20"],
    "unused flags": [f"{PAIR} --bpe sentencepiece --tokenizer moses --fp16 --seed 3 --task language_modeling"],
    "no language": ["--only-source --trainpref text/train.de --validpref text/dev.de --testpref text/test.de"],
    "one language": ["--only-source -s de --trainpref text/train"],
    "only source, joined": [f"{ALL} --only-source --joined-dictionary"],
    "a region": ["-s zh-CN -t en --trainpref text/train"],
    "dictionaries only": [f"{PAIR} --dict-only"],
    "a test set alone": ["-s de -t en --testpref text/test --srcdict given.txt --tgtdict given.txt"],
    "a source alone": ["-s de -t en --only-source --testpref text/test --srcdict given.txt"],
    "a test set later": [PAIR, "-s de -t en --testpref text/test --srcdict OUT/dict.de.txt --tgtdict OUT/dict.en.txt"],
    "a second pair": [PAIR, "-s zh-CN -t en --trainpref text/train --tgtdict OUT/dict.en.txt"],
}
PREPROCESS_EACH = """
import json, sys
from fairseq_cli.preprocess import cli_main
for sys.argv[1:] in json.loads(sys.argv[1]):
    cli_main()
"""
LIST_FLAGS = """
import json
from fairseq.options import get_preprocessing_parser
print(json.dumps({each.option_strings[-1]: each.nargs == 0 for each in get_preprocessing_parser()._actions[1:]}))
"""


def words(line, folder="data-bin"):
    return f"{line} --destdir OUT".replace("OUT", folder).split()


def run(line, folder="data-bin"):
    [job] = jobs_of([*words(line, folder), "--runner", "inline", "--shard_size", "4kB"])
    return asm(**job)


@pytest.fixture(autouse=True)
def _text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "given.txt", ["mill 7", "über 0", "a 12"])
    for seed, split in enumerate(["train", "dev", "dev2", "test"]):
        for language in ("de", "en", "zh-CN"):
            lines = [*AWKWARD, *sentences(60, f"{seed}{language}"), f"{split}-{language}", ""]
            write_lines(tmp_path / f"text/{split}.{language}", lines)


def test_the_defaults_and_abbreviations():
    [job] = jobs_of(["--source", "de", "--target=en", "--train", "t", "--joined-dict", "--cpu", "--json"])
    assert job.items() >= {"output": "data-bin", "trainpref": "t", "joined_dictionary": True, "json": True}.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PAIR} --alignfile a", "--alignfile would change the output"),
        (f"{PAIR} --align-suffix a", "--align-suffix would change"),
        (f"{PAIR} --dataset-impl raw", "--dataset-impl raw would change"),
        (f"{PAIR} --task cross_lingual_lm", "--task cross_lingual_lm would change"),
        (f"{PAIR} --task mine --user-dir code", "--user-dir with --task mine would change"),
        (f"{PAIR} --nwords 5", "Ambiguous option"),
        (f"{PAIR} --validpref text/dev,", "an empty path"),
        (f"{PAIR} --validpref text/dev,text/dev2.de", "no file text/dev2.de.de. --validpref takes"),
        ("-s de -t fr --trainpref text/train", "no file text/train.fr.*--only_source"),
        ("--trainpref text/train.de", "Give --source-lang and --target-lang"),
        ("-s de -t en", "Give --trainpref"),
        ("-s de -t en --testpref text/test --srcdict given.txt", "give each side's dictionary"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(line, message):
    with pytest.raises(InputError, match=message):
        run(line)


def test_a_later_run_adds_to_the_folder():
    first, later = CASES["a test set later"]
    run(first)
    before = data_files("data-bin")
    for _ in range(2):
        assert run(later)["counts"]["kept"] == 67
    after = data_files("data-bin")
    assert after.items() >= before.items()
    assert len(after) == len(before) + 4
    assert shardmill.verify("data-bin").sizes.keys() >= after.keys()
    assert shardmill.inspect("data-bin", set="test.de-en.de", item=65)["text"] == "<unk> </s>"


def test_no_set_is_left_beside_another_dictionary():
    run(ALL)
    before = snapshot("data-bin")
    with pytest.raises(InputError, match=r"would change dict.de.txt, which test.de-en.de.bin from an earlier run"):
        run(f"{PAIR} --nwordssrc 9")
    assert snapshot("data-bin") == before
    run(f"{ALL} --nwordssrc 9")
    assert max(map(max, items_of("data-bin/test2.de-en.de"))) == 8


def test_the_files_of_another_tool_are_left_as_they_are(tmp_path):
    write_lines(tmp_path / "data-bin/dict.de.txt", ["mill  7"])
    write_lines(tmp_path / "data-bin/train.de-en.de.bin", ["theirs"])
    before = snapshot("data-bin")
    for _ in range(2):
        run("-s de -t en --testpref text/test --joined-dictionary --srcdict OUT/dict.de.txt")
    assert snapshot("data-bin").items() >= before.items()
    assert Path("data-bin/dict.en.txt").read_text() == "mill 7\n"
    shardmill.verify("data-bin")
    with pytest.raises(InputError, match=r"dict.de.txt was not written by shardmill"):
        run(PAIR)


@pytest.mark.outside
def test_the_files_are_those_of_fairseq_preprocess():
    theirs = [words(line, f"theirs{n}") for n, lines in enumerate(CASES.values()) for line in lines]
    printed = fairseq("python", "-c", PREPROCESS_EACH + LIST_FLAGS, json.dumps(theirs))
    for number, (case, lines) in enumerate(CASES.items()):
        for line in lines:
            run(line, f"ours{number}")
        expected = snapshot(f"theirs{number}")
        del expected["preprocess.log"]
        assert expected
        assert data_files(f"ours{number}") == expected, case
        shardmill.verify(f"ours{number}")

    refused = []
    for flag, is_switch in json.loads(printed.splitlines()[-1]).items():
        try:
            jobs_of([*PAIR.split(), flag, *["1"] * (not is_switch)])
        except InputError as error:
            refused.append(str(error).partition(" would change")[0])
    assert refused == ["--align-suffix", "--alignfile", "--dataset-impl 1"]


@pytest.mark.outside
def test_the_commands_of_the_translation_guide(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/translation.md").read_text(), re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS / "fairseq/bin"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks)], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    outputs = re.findall(r"^H-(\d+)\t", (tmp_path / "guide/output.txt").read_text(), re.MULTILINE)
    assert sorted(map(int, outputs)) == list(range(len(items_of("guide/data-bin/test.asm-eqn.asm"))))
