"""Labels, columns and isolated atoms that the atoms flow must not leave behind in silence."""

import random
from pathlib import Path

import pytest

from flows.atoms import atoms
from shardmill.errors import InputError
from shardmill.readers.frames import xyz
from shardmill.report.summary import as_text

STRESS = '"0.01 0.02 0.03 0.04 0.05 0.06"'


def frames(header="REF_energy=-14", column="REF_forces", count=4, declared=True):
    rng = random.Random(f"{header}{column}{declared}")
    properties = f"Properties=species:S:1:pos:R:3:{column}:R:3 " * declared
    places = [rng.uniform(0, 1000) for _ in range(count)]
    return "".join(f"2\n{properties}{header}\nH {x} 0 0 0 0 1\nH {x} 0 {1 + rng.random()} 0 0 -1\n" for x in places)


def single(energy=-13.6, header="config_type=IsolatedAtom", element="H"):
    return f"1\nREF_energy={energy} {header}\n{element} 0 0 0\n"


@pytest.fixture(params=[{"engine": "auto"}, {"engine": "reference", "shard_size": "1kB"}], ids=["auto", "reference"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0)

    def run(*texts, **options):
        names = [f"{letter}.xyz" for letter in "abc"[: len(texts)]]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_text(text)
        return atoms(train_file=names, h5_prefix="out/", runner="inline", **request.param | options)

    return run


def finding(summary):
    [text] = summary["findings"]
    return text


def test_each_file_is_refused_with_its_own_keys(run):
    with pytest.raises(InputError, match=r"b\.xyz has neither .* are: Properties, energy\. .* species, pos, forces\."):
        run(frames(), frames("energy=-14", "forces"), frames())


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([frames(), frames("energy=-14")], "b.xyz has energy, which is not used, while 4 of 4 frames"),
        ([frames(count=20) + frames(column="forces")], "a.xyz has forces, which is not used, while 4 of 24 frames"),
        ([frames(f"REF_energy=-14 REF_stress={STRESS}"), frames(f"REF_energy=-14 stress={STRESS}")], "has stress"),
        ([frames(column="force")], "--forces_key force."),
        ([frames(column="F")], "--forces_key F."),
        ([frames(column="gradients")], "has gradients"),
        ([frames("E=-14")], "--energy_key E."),
        ([frames() + frames("x=1", "y", count=1)], "no label at all in 1 of 5 frames"),
        ([frames(count=20) + frames(declared=False)], "3 unread columns in 4 of 24 frames. Name every column"),
        ([frames("REF_energy=-14 a=1") + frames("REF_energy=-14 a=1,pbc=F")], "pbc= is part of another key or value"),
        ([frames("REF_energy=-14 a='x pbc=F b=3'")], "pbc= is part of another key or value"),
    ],
)
def test_what_is_left_behind_is_a_finding(run, texts, expected):
    assert expected in finding(run(*texts))


def test_a_dipole_does_not_stand_in_for_energy_and_forces(run):
    energy, forces = run(frames('energy=-14 dipole="0 0 1"', "forces"))["findings"]
    assert energy.endswith("--energy_key energy.")
    assert forces.endswith("--forces_key forces.")


@pytest.mark.parametrize("pair", [("REF_stress", "optimize_virial"), ("REF_virials", "optimize_stress")])
def test_no_advice_on_a_quantity_that_is_already_stored(run, pair):
    header = f"REF_energy=-14 optimize_energy=-3 {pair[0]}={STRESS} {pair[1]}={STRESS}"
    assert run(frames(header), single(), split="mace")["warnings"] == []


@pytest.mark.parametrize(
    ("singles", "expected"),
    [
        ([(-13.6, "head=dft", "H"), (-10.7, "head=xtb", "H")], "several heads (dft, xtb)"),
        ([(-13.6, "head=dft", "H"), (-100, "head=xtb", "O")], "several heads (dft, xtb)"),
        ([(-13.6, "", "H"), (-10.7, "", "H")], "different energies: H"),
    ],
)
def test_isolated_atoms_that_do_not_make_one_table(run, singles, expected):
    text = "".join(single(energy, f"config_type=IsolatedAtom {head}", element) for energy, head, element in singles)
    assert expected in finding(run(text + frames()))


def test_a_repeated_isolated_atom_is_no_finding(run):
    assert run(single() + frames(), single())["findings"] == []


@pytest.mark.parametrize("name", ["isolated_atom", "gas"])
def test_isolated_atoms_under_another_name(run, name):
    text, options = single(header=f"config_type={name}") + frames(), {"compute_statistics": True, "E0s": "average"}
    summary = run(text, **options)
    assert summary["counts"]["kept"] == 5
    assert finding(summary).endswith(f"--isolated_atom_types {name}.")
    summary = run(text, isolated_atom_types=[name], **options)
    assert (summary["counts"]["dropped"], summary["findings"]) == ({"isolated_atom": 1}, [])
    assert summary["details"]["statistics"]["atomic_energies"] == "{1: -13.6}"
    assert "H -13.6000" in as_text(summary)
    assert "{1:" not in as_text(summary)
