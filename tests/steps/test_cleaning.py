"""The steps that clean web text, and what their lists say."""

import csv
from pathlib import Path

import pytest

import shardmill
from helpers.crawls import article
from helpers.support import computed
from helpers.text_runs import clean, listed, write_records
from shardmill import InputError

GERMAN = (
    "Die Mühle am unteren Bach wurde zweimal durch Hochwasser zerstört und jedes Mal an derselben Stelle wieder "
    "aufgebaut. Heute kümmert sich ein Verein um das Rad und das alte Getriebe aus Eichenholz. An jedem ersten "
    "Sonntag im Monat wird gemahlen. Wer früh kommt, darf beim Öffnen des Wehrs helfen und bekommt danach eine Tüte "
    "frisches Mehl. Im Winter ruht der Betrieb, weil das Eis die Schaufeln sprengen könnte. Dann werden die Steine "
    "geschärft, was mehrere Tage dauert und viel Geduld verlangt, denn jede Rille muss von Hand nachgeschlagen "
    "werden."
)
GOOD = article(0)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(texts, steps, **options):
    return clean(write_records("in.jsonl", [{"text": text} for text in texts]), steps=steps, **options)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    ("step", "text", "rule", "value"),
    [
        ("gopher_repetition", "one\n\ntwo\n\none", "max_repeated_paragraphs", "0.333333"),
        ("gopher_repetition", "a b\nc d\na b\na b", "max_repeated_lines", "0.5"),
        ("gopher_repetition", "ab cd x ab cd y ab cd", "max_top_2_gram", "0.714286"),
        ("gopher_quality", "It's the U.S. price, 3.50, of tea.", "min_words", "8"),
        ("gopher_quality", "the and " + "a " * 48, "min_word_length", "1.08"),
        ("gopher_quality", "the and word # " * 20, "max_hashes_per_word", "0.25"),
        ("gopher_quality", "- the river and its mill\n" * 20, "max_bullet_lines", "1"),
        ("gopher_quality", "the and 1234 5678 " * 20, "min_words_with_letters", "0.5"),
        ("gopher_quality", "the river " * 30, "min_stop_words", "1"),
        ("c4", 'He left at 3.15 today. "Why?" she asked.\nNobody here knew.', "min_sentences", "4"),
        ("c4", f"{GOOD}\nUse {{this}} here.", "max_curly_brackets", "1"),
        ("c4", f"{GOOD}\nLorem Ipsum dolor sit.", "max_lorem_ipsum", "1"),
        ("c4", "Home\nShop", "no_line_left", ""),
        ("fineweb_quality", "no stop here\nnor here", "min_punctuated_lines", "0"),
        ("fineweb_quality", "Short.\nBrief.", "max_short_lines", "1"),
        ("language", GERMAN, "keep", "de"),
    ],
)
def test_each_rule_is_listed_with_its_measure(step, text, rule, value, engine):
    _, records = run([GOOD, text], [step], engine=engine)
    assert [each["text"] for each in records] == [GOOD]
    assert listed(step) == [(2, rule, value)]


def test_c4_removes_lines_and_citations():
    junk = [
        "Two words.",
        "Please enable JavaScript now.",
        "This site uses cookies.",
        f"A {'x' * 1001} word.",
        "It goes on...",
    ]
    text = "\n".join([*junk, GOOD.replace(".", "[12].", 1), "No stop at the end"])
    assert run([text], ["c4"])[1] == [{"text": GOOD}]
    assert run([text], ["c4,terminal_punctuation=no"])[1] == [{"text": f"It goes on...\n{GOOD}\nNo stop at the end"}]


def test_pii_masks_only_public_addresses():
    text = "Mail a.b+c@mail.co.uk, ping 8.8.8.8 or 2606:4700::1111, not 10.0.0.1, 1.2.3, 999.1.1.1, 12:30:45 or @name."
    masked = "Mail email@example.com, ping 192.0.2.1 or 2001:db8::1, not 10.0.0.1, 1.2.3, 999.1.1.1, 12:30:45 or @name."
    assert run([text], ["pii"])[1] == [{"text": masked}]


def test_english_rules_drop_no_other_language_in_silence():
    with pytest.raises(InputError, match="made for English, but 50% of the documents"):
        run([GOOD, GERMAN], ["gopher_quality"])
    assert [each["language"] for each in run([GOOD, GERMAN, "\x01" + article(1)], ["fineweb,keep=en+de"])[1]] == [
        "en",
        "de",
        "en",
    ]
    with pytest.raises(InputError, match="no stop words for `zh`"):
        run([GOOD], ["fineweb,keep=zh"])
    with pytest.raises(InputError, match="does not know `xy`"):
        run([GOOD], ["language,keep=xy"])


def test_a_new_threshold_or_language_measures_nothing_again():
    run([GOOD, GERMAN], ["language", "gopher_repetition"])
    summary, records = run([GOOD, GERMAN], ["language,keep=de,min_score=0.5", "gopher_repetition,max_top_2_gram=0.5"])
    assert records == [{"text": GERMAN, "language": "de"}]
    assert not {"apply_step", "serialize"} & computed(summary).keys()


@pytest.mark.parametrize("form", ["jsonl", "csv", "tsv", "parquet"])
def test_url_and_field_read_the_other_fields(form):
    import pyarrow.parquet

    urls = [
        "https://good.example/bad.example",
        "http://WWW.Bad.example:80/a",
        "https://notbad.example",
        "https://c.example",
        "d.example",
    ]
    rows = [
        {"url": url, "text": f"text {n}", "score": score, "kind": kind}
        for n, (url, score, kind) in enumerate(zip(urls, [3, 4, 5, 2, 4], [*"aaba", "=1+1"], strict=True))
    ]
    if form == "jsonl":
        write_records("in.jsonl", rows)
    elif form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "in.parquet")
    else:
        with open(f"in.{form}", "w", newline="") as stream:
            csv.writer(stream, delimiter="," if form == "csv" else "\t").writerows([rows[0], *map(dict.values, rows)])
    Path("block.txt").write_text("# A comment\n0.0.0.0 bad.example\n")
    _, records = clean(
        f"in.{form}", steps=["url,block=block.txt", "field,key=score,min=3", "field,key=kind,values=a+b"]
    )
    assert [(each["text"], each["url"], int(each["score"])) for each in records] == [
        ("text 0", urls[0], 3),
        ("text 2", urls[2], 5),
    ]
    assert [row[1:] for row in listed("url") + listed("field")] == [
        ("block", "bad.example"),
        ("min", "2"),
        ("values", "'=1+1"),
    ]
    with pytest.raises(InputError, match="no record has the field `scor`"):
        clean(f"in.{form}", steps=["field,key=scor,min=3"])


def test_field_takes_a_value_in_any_spelling():
    write_records("in.jsonl", [{"text": "a", "x": value} for value in (True, "True", 2, "2.0", "no", 20)])
    assert [each["x"] for each in clean("in.jsonl", steps=["field,key=x,values=true+2.0"])[1]] == [
        True,
        "True",
        2,
        "2.0",
    ]
    write_records("in.jsonl", [{"text": "a", "x": "high"}])
    with pytest.raises(InputError, match="`x` holds no numbers"):
        clean("in.jsonl", steps=["field,key=x,min=1"])


def test_a_fasttext_model_classifies_and_identifies():
    import fasttext

    lines = [f"__label__good {article(n, 1)}\n__label__bad {GERMAN[n:]}\n" for n in range(60)]
    Path("train.txt").write_text("".join(lines))
    fasttext.train_supervised("train.txt", epoch=25, lr=0.5, dim=10, thread=12, verbose=0).save_model("model.bin")
    assert run([GOOD, GERMAN], ["classifier,model=model.bin,label=good"])[1] == [{"text": GOOD}]
    assert float(listed("classifier")[0][2]) < 0.2
    assert run([GOOD, GERMAN], ["language,model=model.bin,keep=bad"])[1] == [{"text": GERMAN, "language": "bad"}]
    with pytest.raises(InputError, match="no label `fine`"):
        run([GOOD], ["classifier,model=model.bin,label=fine"])
    with pytest.raises(InputError, match="is not a fastText model"):
        run([GOOD], ["classifier,model=train.txt,label=good"])


@pytest.mark.parametrize("shard_size", ["32MB", "1kB"])
def test_a_copy_names_its_original_and_an_overlap_its_evaluation_text(shard_size):
    write_records("test.jsonl", [{"text": "unrelated words of some kind"}, {"text": article(2)[:300]}])
    run(
        [article(1), GOOD, article(2), GOOD, f"{article(1)} More."],
        [],
        dedup=True,
        near_dedup=True,
        exclude="test.jsonl",
        shard_size=shard_size,
    )
    here = Path.cwd()
    assert listed("excluded") == [(3, "overlaps", f"{here}/test.jsonl, line 2")]
    assert listed("duplicate") == [(4, "repeats", f"{here}/in.jsonl, line 2")]
    assert listed("near_duplicate") == [(5, "resembles", f"{here}/in.jsonl, line 1")]


def test_a_function_takes_the_record_and_gives_a_reason():
    def licensed(record):
        return record["text"].upper() if record["licence"] == "cc0" else shardmill.Drop(record["licence"])

    write_records("in.jsonl", [{"body": "a", "licence": "cc0"}, {"body": "b", "licence": "closed"}])
    assert clean("in.jsonl", text_key="body", filter=licensed)[1] == [{"text": "A", "licence": "cc0"}]
    assert listed("filtered") == [(2, "closed", "")]
