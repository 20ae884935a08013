"""The commands of docs/infoxlm.md, and the real fairseq on what they write."""

import json
import re
import shlex

import pytest

from helpers.support import ROOT, command, computed, fairseq, items_of, sentences, summary_of, write_lines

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
    folder, (_, _, xlco_run) = guide
    [training] = commands("python")
    paths = training[2], *(training[training.index(flag) + 1] for flag in ("--tlm_data", "--xlco_data"))
    mlm, tlm, xlco = (items_of(folder / path / "train.0") for path in paths)
    assert (folder / paths[0] / "dict.txt").exists()
    assert all(item.count(0) == 1 and item[0] == 0 and item[-1] == 2 and len(item) <= 512 for item in mlm + tlm + xlco)
    assert min(item.count(2) for item in mlm) > 2
    assert {item.count(2) for item in tlm} == {2}
    assert {item.count(2) for item in xlco} == {1}
    assert len(xlco) == 2 * xlco_run["counts"]["kept"]
    assert "tokenize" not in computed(xlco_run)
    for words, items in zip(commands("shardmill inspect"), (mlm, tlm, xlco), strict=True):
        assert f"{len(items):,}" in command(*words[1:], cwd=folder).stdout


@pytest.mark.outside
def test_fairseq_reads_the_three_folders_with_the_ids_of_xlmr(guide):
    folders = [guide[0] / "infoxlm-data" / name for name in FOLDERS]
    size, mask, sets = json.loads(fairseq("python", "-c", READ_AS_INFOXLM_DOES, *folders).splitlines()[-1])
    assert (size, mask) == (250_002, 250_001)
    assert sets == [items_of(folder / "train.0") for folder in folders]


@pytest.mark.outside
def test_fairseqs_masked_lm_task_trains_and_validates_on_the_mlm_folder(guide, tmp_path):
    [making], [(program, _, *training)] = commands("shardmill corpus"), commands("fairseq-train")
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
