"""The real mace_run_train, on train.yaml as it is written."""

import json
import re
import shlex

import ase.io
import pytest
import yaml

from helpers.mace import python
from helpers.structures import labelled_structures
from helpers.support import ROOT, command, summary_of

pytestmark = pytest.mark.outside

EXAMPLES = ROOT / "examples/fine-tuning"
# Several runs share one process, as importing MACE takes longer than any of them.
TRAIN = """
import logging, shlex, sys
from mace.cli.run_train import main
for arguments in sys.argv[1:]:
    sys.argv = ["mace_run_train", *shlex.split(arguments)]
    main()
    logging.getLogger().handlers.clear()
"""


def starting_errors(folder):
    [results] = folder.glob("results/*_train.txt")
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    first = [row for row in rows if row["mode"] == "eval" and row["epoch"] is None]
    names = ("rmse_e_per_atom", "rmse_f", "rmse_mu", "loss")
    return {(row["head"], name): row[name] for row in first for name in names if name in row}


def assert_starts_as_from_xyz(config, formats, folder):
    """Returns the starting errors."""
    (folder / "own.yaml").write_text(yaml.safe_dump(config))
    runs = ["--config own.yaml --work_dir from_xyz"]
    for name in formats:
        flags = ["--train_config", "own.yaml", "--h5_prefix", f"{name}/", "--format", name, "--runner", "inline"]
        printed = summary_of("atoms", *flags, "--split", "mace", cwd=folder)["train_command"]
        runs.append(f"{printed.removeprefix('mace_run_train')} --work_dir from_{name}")
    python("-c", TRAIN, *runs, cwd=folder)
    expected = starting_errors(folder / "from_xyz")
    for name in formats:
        assert starting_errors(folder / f"from_{name}") == pytest.approx(expected, rel=1e-6)
    return expected


@pytest.mark.parametrize(("heads", "formats"), [(1, ["hdf5"]), (2, ["extxyz", "aselmdb"])])
def test_each_head_starts_with_the_error_that_it_has_from_xyz(heads, formats, tmp_path):
    python(EXAMPLES / "make_structures.py", tmp_path / "demo-output/levels")
    config = yaml.safe_load((EXAMPLES / "base.yaml").read_text()) | {"config_type_weights": {"Default": 3.0}}
    if heads == 2:
        config["heads"] = yaml.safe_load((EXAMPLES / "two_heads.yaml").read_text())["heads"]
        del config["heads"]["emt"]["E0s"], config["train_file"]
        # MACE's statistics leave out an incomplete last batch, so they now depend on the order of the frames.
        config["batch_size"] = 5
    assert len(assert_starts_as_from_xyz(config, formats, tmp_path)) == 3 * heads


def test_a_model_of_dipoles_alone_starts_with_the_error_that_it_has_from_xyz(tmp_path):
    structures = labelled_structures(12)
    for atoms in structures:
        atoms.info, atoms.pbc = {"mu": atoms.info["dipole"]}, False
    ase.io.write(tmp_path / "dipoles.xyz", structures, columns=["symbols", "positions"])
    config = yaml.safe_load((EXAMPLES / "base.yaml").read_text()) | {
        "train_file": "dipoles.xyz",
        "dipole_key": "mu",
        "E0s": "{1: 0, 6: 0, 8: 0}",
        "model": "AtomicDipolesMACE",
        "loss": "dipole",
        "error_table": "DipoleRMSE",
        "hidden_irreps": "4x0e + 4x1o",
    }
    assert assert_starts_as_from_xyz(config, ["extxyz"], tmp_path)["Default", "rmse_mu"] > 0


def test_the_fine_tuning_guide_runs(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/fine-tuning.md").read_text(), re.DOTALL):
        if language == "yaml":
            assert code == (EXAMPLES / "two_heads.yaml").read_text()
            continue
        for program, *words in map(shlex.split, code.splitlines()):
            if program == "shardmill":
                done = command(
                    *words, *(["--runner", "inline", "--strict"] if words[0] == "atoms" else []), cwd=tmp_path
                )
                assert done.returncode == 0, done.stderr
            else:
                log = python(
                    *{"python": [], "mace_run_train": ["-m", "mace.cli.run_train"]}[program], *words, cwd=tmp_path
                )
    assert "for head morse: {29: -1250.0, 79: -870.0}" in log
    fitted = json.loads((tmp_path / "demo-output/base/statistics.json").read_text())["atomic_energies"]
    assert f"for head emt: {fitted}" in log
    assert "morse_Default" in log.rpartition("Error-table on TEST")[2]
    assert (tmp_path / "demo-output/models/tuned.model").exists()
