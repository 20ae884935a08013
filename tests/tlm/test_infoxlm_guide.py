"""The commands of docs/infoxlm.md, and the real trainers on what they write."""

import json
import math
import os
import re
import shlex
import subprocess
import sys

import pytest

from helpers.support import BERT, ROOT, command, computed, fairseq, items_of, sentences, summary_of, write_lines

GUIDE = (ROOT / "docs/infoxlm.md").read_text().replace("\\\n", "")
FOLDERS = "mlm", "tlm", "xlco"
READ_AS_INFOXLM_DOES = """
import json, sys
from fairseq.data import Dictionary, data_utils

dictionary = Dictionary.load(f"{sys.argv[1]}/dict.txt")
mask = dictionary.add_symbol("<mask>")
sets = [data_utils.load_indexed_dataset(f"{folder}/train.0", dictionary) for folder in sys.argv[1:]]
print(json.dumps([len(dictionary), mask, [[each[n].tolist() for n in range(len(each))] for each in sets]]))
"""


def commands(start):
    return [shlex.split(line) for line in re.findall(rf"^{start} .*", GUIDE, re.MULTILINE)]


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The folder that the guide was followed in, and the summary of each of its runs."""
    folder = tmp_path_factory.mktemp("guide")
    for name, count in {"mono.en": 900, "mono.de": 400, "mono.zh": 200, "en-de.en": 80, "en-de.de": 80}.items():
        write_lines(folder / "data" / name, sentences(count, name))
    write_lines(folder / "data/en-zh.tsv", map("\t".join, zip(sentences(30, 1), sentences(30, 2), strict=True)))
    runs = commands("shardmill (?:corpus|tlm)")
    return folder, [summary_of(*words[1:], "--runner", "inline", cwd=folder) for words in runs]


def test_the_guide_makes_the_folders_that_its_training_command_names(guide):
    folder, (_, _, xlco_run, mlm_run) = guide
    [training] = commands("python")
    paths = training[2], *(training[training.index(flag) + 1] for flag in ("--tlm_data", "--xlco_data"))
    mlm, tlm, xlco = (items_of(folder / path / "train.0") for path in paths)
    assert (folder / paths[0] / "dict.txt").exists()
    assert all(item.count(0) == 1 and item[0] == 0 and item[-1] == 2 and len(item) <= 512 for item in mlm + tlm + xlco)
    assert min(item.count(2) for item in mlm) > 2
    assert {item.count(2) for item in tlm} == {2}
    assert {item.count(2) for item in xlco} == {1}
    assert len(xlco) == 2 * xlco_run["counts"]["kept"]
    assert "tokenize" not in {*computed(xlco_run), *computed(mlm_run)}
    assert len(mlm) == len(tlm) == len(xlco) / 4


def test_a_smaller_folder_of_pairs_grows_to_match_and_keeps_its_shares(guide, tmp_path):
    folder, (_, tlm_run, _, _) = guide
    mlm, tlm = commands("shardmill corpus")[0][1:-1], commands("shardmill tlm")[0][1:]
    blocks = summary_of(*mlm, tmp_path / "mlm", "--seq_len", 24, "--runner", "inline", cwd=folder)
    again = [*tlm, "--match", tmp_path / "mlm", "--output", tmp_path / "tlm", "--runner", "inline"]
    details = summary_of(*again, cwd=folder)["details"]
    assert details["items"] - blocks["details"]["train.0"]["items"] in (0, 1)
    assert details["sources"]["en-zh"]["passes"] > 4
    share = tlm_run["details"]["sources"]["en-zh"]["share"]
    assert details["sources"]["en-zh"]["share"] == pytest.approx(share, abs=0.02)
    assert "use one tokenizer for all" in command(*again, "--model_name", BERT, cwd=folder).stderr
    assert "holds no output of `tlm`" in command(*again, "--match", "data", cwd=folder).stderr


INFOXLM_TASKS = {
    "mlm": "--criterion masked_lm --arch reload_roberta_base",
    "tlm": "--criterion masked_lm --arch reload_roberta_base --tlm_data infoxlm-data/tlm",
    "xlm_align": "--criterion dwa_mlm_tlm --arch xlm_align_base --tlm_data infoxlm-data/tlm --wa_layer 1",
}


@pytest.mark.outside
@pytest.mark.skipif("SHARDMILL_INFOXLM" not in os.environ, reason="set SHARDMILL_INFOXLM to unilm's infoxlm folder")
@pytest.mark.parametrize("task", ["infoxlm", *INFOXLM_TASKS])
def test_infoxlms_trainer_takes_steps_and_its_epoch_covers_each_folder(guide, task):
    [(_, _, mlm, *arguments)] = commands("python")
    if task == "infoxlm":
        arguments.remove("--fp16")
        arguments += ["--roberta-model-path=", "--xlco_layer=1", "--xlco_queue_size=8"]
    else:
        arguments = f"--task {task} {INFOXLM_TASKS[task]} --optimizer adam --lr 0.001 --disable-validation".split()
    brief = "--max-update 3 --max-sentences 2 --required-batch-size-multiple 1 --update-freq 1 --num-workers 0 --cpu"
    brief += " --no-save --log-format json --log-interval 1"
    source = os.environ["SHARDMILL_INFOXLM"]
    done = subprocess.run(
        [sys.executable, "-P", ROOT / "tests/helpers/infoxlm_on_cpu.py", mlm, *arguments, *brief.split()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([f"{source}/fairseq", f"{source}/src-infoxlm"])},
        cwd=guide[0],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    log = json.loads(re.findall(r'^{"epoch".*', done.stdout, re.MULTILINE)[-1])
    assert int(log["train_num_updates"]) == 3
    assert 0 < float(log["train_loss"]) < math.inf
    if task != "mlm":
        examples = json.loads(re.findall("^examples: (.*)", done.stdout, re.MULTILINE)[0])
        assert set(examples.values()) == {len(items_of(guide[0] / mlm / "train.0"))}


@pytest.mark.outside
def test_fairseq_reads_the_three_folders_with_the_ids_of_xlmr(guide):
    folders = [guide[0] / "infoxlm-data" / name for name in FOLDERS]
    size, mask, sets = json.loads(fairseq("python", "-c", READ_AS_INFOXLM_DOES, *folders).splitlines()[-1])
    assert (size, mask) == (250_002, 250_001)
    assert sets == [items_of(folder / "train.0") for folder in folders]


@pytest.mark.outside
def test_fairseqs_masked_lm_task_trains_and_validates_on_the_mlm_folder(guide, tmp_path):
    [making, _], [(program, _, *training)] = commands("shardmill corpus"), commands("fairseq-train")
    summary = summary_of(*making[1:-1], tmp_path, "--valid_fraction", 0.05, "--runner", "inline", cwd=guide[0])
    assert any("will not use valid.0" in warning for warning in summary["warnings"])
    tiny = "--encoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 1 --lr 0.05"
    brief = "--max-update 4 --num-workers 0 --cpu --no-save --log-format json --log-interval 1"
    log = fairseq(program, tmp_path, *training, *tiny.split(), *brief.split())
    for stem in "train.0", "valid.0":
        assert f"loaded {summary['details'][stem]['items']} examples from: {tmp_path / stem}" in log
    losses = [float(loss) for loss in re.findall(r'"loss": "([\d.]+)"', log)]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert '"valid.0_loss"' in log
