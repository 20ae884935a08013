"""The steps that clean pairs, on clean news with planted faults."""

import csv
from pathlib import Path

import pytest

import shardmill
from helpers.support import computed, write_lines
from shardmill import InputError


@pytest.fixture
def news(shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def pairs(name="deu"):
        sides = ((shared_data / f"ntrex/{each}.txt").read_text().split("\n")[:-1] for each in ("eng", name))
        return [tuple(" ".join(side.split()) for side in pair) for pair in zip(*sides, strict=True)]

    return pairs


def run(pairs, **options):
    write_lines(Path("in.tsv"), list(map("\t".join, pairs)))
    usual = {"languages": ["en", "de"], "layout": "translation", "format": "text", "runner": "inline"}
    return shardmill.run("tlm", input_pairs="in.tsv", output="out", **usual | options)


def rules():
    """By line."""
    lists = ((path.stem.removeprefix("dropped_"), path.read_text().splitlines()) for path in Path("out").glob("*.tsv"))
    rows = ((name, row) for name, lines in lists for row in csv.DictReader(lines, delimiter="\t"))
    return {int(row["source_line"]): (name, row["rule"]) for name, row in rows}


@pytest.mark.parametrize(("code", "name"), [("de", "deu"), ("zh", "zho-CN"), ("ar", "arb")])
def test_clean_text_is_kept(news, code, name):
    counts = run(news(name), steps="clean", languages=["en", code])["counts"]
    assert counts["kept"] > 0.98 * counts["read"]


def test_each_fault_is_found_by_its_step_at_any_shard_size(news):
    pairs = news()
    faults = {
        ("word " * 300, "Wort " * 300): ("length", "max_words"),
        ("Yes.", pairs[3][1]): ("ratio", "max"),
        ("The weather is very nice here today.", "Il fait vraiment très beau ici aujourd'hui."): (
            "language",
            "max_foreign_share",
        ),
        ("The train leaves from platform 17.", "Der Zug fährt von Gleis 48 ab."): ("numbers", "max_conflicts"),
        ("The door was not open.", "Die TÃ¼r war nicht offen."): ("noise", "max_broken_characters"),
        (pairs[1][0].upper(), f"{pairs[1][1]} !"): ("near_duplicates", "resembles"),
    }
    summary = run([*pairs, *faults], steps="clean")
    found, written = rules(), Path("out/train.de").read_bytes()
    assert [found.get(line) for line in range(len(pairs) + 1, len(pairs) + len(faults) + 1)] == list(faults.values())
    assert summary["details"]["not_checked"] == "nothing else"
    assert not {"learn", "apply_step"} & computed(run([*pairs, *faults], steps="clean,strict=yes")).keys()
    run([*pairs, *faults], steps="clean", shard_size="40kB")
    assert (rules(), Path("out/train.de").read_bytes()) == (found, written)


def test_alignment_tells_unrelated_sentences_from_translations(news):
    pairs = news()
    unrelated = [(pairs[n][0], pairs[n + 900][1]) for n in range(100)]
    run([*pairs[100:], *unrelated], steps="alignment,min_score=0")
    is_planted = [line > len(pairs) - 100 for line in rules()]
    assert sum(is_planted) > 60
    assert is_planted.count(False) < 0.04 * len(pairs)


def test_numbers_in_any_notation_and_copies(news):
    same = [("1,500,000", "1,5 Millionen"), ("at 3 pm", "um 15:00"), ("in 2019", "عام ٢٠١٩"), ("2.5 kg", "2,50 Kilo")]
    run([*same, ("Hotel Sol, Roma", "hotel sol roma")], steps=["numbers", "copied"], languages=["en", "qq"])
    assert rules() == {5: ("copied", "max")}
    run([("a <b>bold</b> and fine line", "b"), ("<b><i>a</i></b>", "b")], steps="noise", languages=["en", "qq"])
    assert rules() == {2: ("noise", "max_symbols")}


def test_wrong_languages_stop_the_run_and_leave_the_output(news):
    pairs = news()[:50]
    run(pairs)
    with pytest.raises(InputError, match=r"in\.tsv, line \d+: the source is in `de`.*other order"):
        run([pair[::-1] for pair in pairs])
    with pytest.raises(InputError, match=r"the target is in `de`.*should be in `fr`"):
        run(pairs, languages=["en", "fr"])
    with pytest.raises(InputError, match="does not know `qq`"):
        run(pairs, languages=["en", "qq"], steps="clean")
    with pytest.raises(InputError, match="needs --languages"):
        run(pairs, languages=[], layout="tlm", format="fairseq", steps="clean")
    shardmill.verify("out")


def test_a_source_names_its_own_languages_for_infoxlm(news):
    for code, name in ("de", "deu"), ("ar", "arb"):
        write_lines(Path(f"{code}.tsv"), list(map("\t".join, news(name)[:300])))
    summary = shardmill.run(
        "tlm", sources={"en-de": "de.tsv", "en-ar": "ar.tsv"}, steps="clean", output="out", runner="inline"
    )
    assert sum(summary["counts"]["dropped"].get(each, 0) for each in ("language", "ratio")) < 12
    with pytest.raises(InputError, match="the target is in `ar`"):
        shardmill.run("tlm", sources={"en-de": "ar.tsv"}, output="out", runner="inline")
