import json
import re
import shutil

import pytest

from examples.asm import make_functions
from flows.asm import asm
from helpers.support import data_files, fairseq, sentences, write_lines
from shardmill.formats.indexed import IndexedFile

pytestmark = pytest.mark.outside

SPLITS = ("train", "valid", "test")
AWKWARD = ["", "  a\u3000b\x1cc\x85d\u2028e\f\0 ", "<s> </s> <unk> <pad> <unk>", "Z z é ｚ 😀 \u200b", "a\tb\xa0c"]
GIVEN = ["mill 7", "über 0", "x 12", "mov 3", "( 1"]

# The folder of the input, and the options. GIVEN stands for the file of that dictionary.
CASES = {
    "default": ("functions", {}),
    "small tokenizer": ("functions", {"vocab_size": 90}),
    "thresholds": ("functions", {"thresholdsrc": 5, "thresholdtgt": 3}),
    "nwords": ("functions", {"nwordssrc": 51, "nwordstgt": 23}),
    "nwords under the specials": ("functions", {"nwordssrc": 3, "nwordstgt": 0}),
    "srcdict": ("functions", {"srcdict": GIVEN, "nwordssrc": 6}),
    "tgtdict": ("functions", {"tgtdict": GIVEN}),
    "both dictionaries": ("functions", {"srcdict": GIVEN, "tgtdict": GIVEN}),
    "joined": ("functions", {"joined_dictionary": True}),
    "joined and cut": ("functions", {"joined_dictionary": True, "nwordssrc": 70, "thresholdtgt": 900}),
    "joined srcdict": ("functions", {"joined_dictionary": True, "srcdict": GIVEN}),
    "joined tgtdict": ("functions", {"joined_dictionary": True, "tgtdict": GIVEN}),
    "only source": ("functions", {"only_source": True}),
    "only source, joined": ("functions", {"only_source": True, "joined_dictionary": True}),
    "no padding": ("functions", {"padding_factor": 1}),
    "wide padding": ("functions", {"padding_factor": 100}),
    "other suffixes": ("plain", {"source_lang": "de", "target_lang": "en"}),
    "tokenized": ("text", {"source_lang": "de", "target_lang": "en", "tokenizer": "none"}),
    "large": ("large", {"tokenizer": "none"}),
    "65,499 symbols": ("large", {"tokenizer": "none", "nwordssrc": 65_499, "padding_factor": 1}),
    "65,500 symbols": ("large", {"tokenizer": "none", "nwordssrc": 65_500, "padding_factor": 1}),
}

PREPROCESS_EACH = """
import json, sys
from fairseq_cli.preprocess import cli_main
for sys.argv[1:] in json.loads(sys.argv[1]):
    cli_main()
"""


def write_inputs(root):
    make_functions.main(root / "functions")
    write_lines(root / "given.txt", GIVEN)
    for seed, split in enumerate(SPLITS):
        write_lines(root / f"text/{split}.de", [*AWKWARD, *sentences(1200, seed), f"only-in-{split}", ""])
        write_lines(root / f"text/{split}.en", [*sentences(1200, seed + 3), *AWKWARD, "end", ""])
        write_lines(root / f"plain/{split}.de", [*AWKWARD, *sentences(1200, seed)])
        write_lines(root / f"plain/{split}.en", [*sentences(1201, seed + 3), *AWKWARD[:2], *AWKWARD[3:]])
        rows = range(700 if split == "train" else 5)
        write_lines(root / f"large/{split}.asm", [" ".join(f"w{row}_{n}" for n in range(100 + seed)) for row in rows])
        write_lines(root / f"large/{split}.eqn", sentences(len(rows), seed))


def fairseq_flags(options):
    flags = []
    for name, value in options.items():
        if name not in ("tokenizer", "vocab_size"):
            flags += [f"--{name.replace('_', '-')}"] + [str(value)] * (value is not True)
    return flags


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each case's folder holds ours and theirs. fairseq starts slowly, so one process runs every case."""
    root = tmp_path_factory.mktemp("asm")
    write_inputs(root)
    folders, commands = {}, []
    for number, (case, (source, chosen)) in enumerate(CASES.items()):
        options = {"source_lang": "asm", "target_lang": "eqn"} | chosen
        options = {name: root / "given.txt" if value is GIVEN else value for name, value in options.items()}
        folder = folders[case] = root / str(number)
        asm(input=root / source, output=folder / "ours", runner="inline", shard_size="100kB", **options)
        text = shutil.copytree(root / source, folder / "text")
        for tokenized in (folder / "ours").glob("*"):
            if (text / tokenized.name).exists():
                shutil.copy(tokenized, text)
        prefixes = [f"--{split}pref={text / split}" for split in SPLITS]
        commands.append([*prefixes, f"--destdir={folder / 'theirs'}", *fairseq_flags(options)])
    fairseq("python", "-c", PREPROCESS_EACH, json.dumps(commands))
    return folders


def trainer_files(folder):
    return {name: data for name, data in data_files(folder).items() if name.endswith((".txt", ".bin", ".idx"))}


@pytest.mark.parametrize("case", CASES)
def test_the_files_are_those_of_fairseq_preprocess(outputs, case):
    ours, theirs = (trainer_files(outputs[case] / name) for name in ("ours", "theirs"))
    assert len(theirs) == (7 if CASES[case][1].get("only_source") else 14)
    assert sorted(ours) == sorted(theirs)
    assert [name for name in theirs if ours[name] != theirs[name]] == []


def test_the_cases_lie_on_both_sides_of_the_change_of_dtype(outputs):
    cases = ("65,499 symbols", "65,500 symbols", "large")
    dtypes = [IndexedFile(outputs[case] / "ours/train.asm-eqn.asm").dtype for case in cases]
    assert dtypes == ["uint16", "uint32", "uint32"]


def test_fairseq_train_takes_steps_on_the_output(outputs):
    sizes = [f"--{side}-{size}" for side in ("encoder", "decoder") for size in ("layers=1", "embed-dim=16")]
    flags = "--arch transformer_tiny --optimizer adam --lr 0.01 --max-tokens 2000 --max-update 4 --num-workers 0"
    flags += " --cpu --no-save --log-format json --log-interval 1"
    log = fairseq("fairseq-train", outputs["default"] / "ours", *flags.split(), *sizes)
    losses = [float(loss) for loss in re.findall(r'"loss": "([\d.]+)"', log)]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert '"valid_loss"' in log
