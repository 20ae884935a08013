import bz2
import gzip
import json
import lzma
import random
import shutil
import sys
from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer, normalizers
from transformers import PreTrainedTokenizerFast

from benchmarks.peers import asm_recipe
from examples.asm import make_functions
from flows.asm import asm
from helpers.support import computed, data_files, gzipped, items_of, sentences, snapshot, summary_of, write_lines
from shardmill.asm import assembly, kernels
from shardmill.errors import InputError
from shardmill.ragged import Ragged, Texts
from shardmill.storage.inputs.unpacking import zstd
from shardmill.text.engines import SMALLEST_TUNED_BYTES

SPLITS = ("train", "valid", "test")
TOKENIZER = "asm_tokens.json"
AWKWARD = ["-0x10 0X1F r10 10h 0x 00x1 _1 ²3 ٣4é", "", "a@@UNK@@0x1 @U x\x1cy\0 a\u3000b\x85c\rd", "\xa0", "😀0x1f,12"]


def run(source, output, **options):
    return asm(input=source, output=output, runner="inline", **options)


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def write_folder(folder, **sides):
    """`train_asm=[...]` writes train.asm."""
    for name, lines in sides.items():
        write_lines(folder / name.replace("_", "."), lines)
    return folder


def model_of(folder):
    return json.loads((folder / TOKENIZER).read_bytes())["model"]


def texts_of(folder):
    return [lines_of(folder / f"{split}.asm") for split in SPLITS]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """objdump's own disassembly in `in`, and what the flow and the callback recipe make of it."""
    root = tmp_path_factory.mktemp("real")
    code = [instruction for _, instruction in make_functions.instructions(shutil.which("objdump"))]
    lines = [" ; ".join(code[first : first + 20]) for first in range(0, len(code), 20)]
    random.Random(0).shuffle(lines)
    for split, own in zip(SPLITS, (lines[60:360], lines[:30], [*lines[30:60], "unseen ж"]), strict=True):
        write_lines(root / f"in/{split}.asm", AWKWARD + own)
        write_lines(root / f"in/{split}.eqn", sentences(len(AWKWARD + own), 0))
    assert (root / "in/train.asm").stat().st_size > SMALLEST_TUNED_BYTES
    run(root / "in", root / "out")
    asm_recipe.main(root / "in", root / "recipe")
    return root


def test_vocabulary_merges_and_text_equal_the_callback_recipe(real):
    assert model_of(real / "out") == model_of(real / "recipe")
    assert len(model_of(real / "out")["merges"]) > 500
    assert texts_of(real / "out") == texts_of(real / "recipe")
    assert texts_of(real / "out")[0][0].startswith("- 0 x 1 0 0X1F r10 10h 0 x 00x1 _1 ")
    assert texts_of(real / "out")[2][-1].endswith("@@UNK@@")


def test_vocab_size(real, tmp_path):
    run(real / "in", tmp_path / "out", vocab_size=200)
    asm_recipe.main(real / "in", tmp_path / "recipe", 200)
    assert len(model_of(tmp_path / "out")["vocab"]) == 200
    assert model_of(tmp_path / "out") == model_of(tmp_path / "recipe")
    assert texts_of(tmp_path / "out") == texts_of(tmp_path / "recipe")


def test_the_saved_split_equals_the_callback_over_all_of_unicode(real):
    ours, theirs = Tokenizer.from_file(str(real / "out" / TOKENIZER)).pre_tokenizer, asm_recipe.callback()
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    for first in range(0, len(characters), 256):
        block = characters[first : first + 256]
        # The block shows where pieces end. After a 1, a character shows whether it is taken for a digit.
        numerals = [f"{c}{c} 1{c} {c}a" for c in block if c.isnumeric()]
        assigned = [f"1{c}" for c in block if c.isprintable() and first < 0x20000]
        text = " ".join(["".join(block), "0x" + block[0], *numerals, *assigned])
        assert ours.pre_tokenize_str(text) == theirs.pre_tokenize_str(text)


def test_the_tokenizer_loads_alone(real):
    file = str(real / "out" / TOKENIZER)
    plain, wrapped = Tokenizer.from_file(file), PreTrainedTokenizerFast(tokenizer_file=file)
    lines, expected = lines_of(real / "in/test.asm"), lines_of(real / "out/test.asm")
    assert [" ".join(plain.encode(line).tokens) for line in lines] == expected
    assert [" ".join(wrapped.tokenize(line)) for line in lines] == expected


@pytest.mark.parametrize("saved_by", ["out", "recipe"])
def test_a_reused_tokenizer_splits_immediates_whoever_saved_it(real, tmp_path, saved_by):
    file = real / saved_by / TOKENIZER
    assert (Tokenizer.from_file(str(file)).encode("10").tokens == ["10"]) == (saved_by == "recipe")
    assert "train" not in run(real / "in", tmp_path, tokenizer=file)["stages"]
    assert data_files(tmp_path) == data_files(real / "out")
    assert assembly.works_piece_by_piece((tmp_path / TOKENIZER).read_text())


@pytest.mark.parametrize("change", ["added token", "normalizer", "truncation"])
def test_a_changed_tokenizer_gives_its_own_tokens(real, tmp_path, change):
    tokenizer = Tokenizer.from_file(str(real / "out" / TOKENIZER))
    if change == "added token":
        tokenizer.add_tokens(["-0x10", "r10 10h"])
    if change == "normalizer":
        tokenizer.normalizer = normalizers.Replace("-0x", "h")
    expected = [" ".join(tokenizer.encode(line).tokens) for line in AWKWARD]
    if change == "truncation":
        tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "changed.json"))
    run(write_folder(tmp_path / "in", train_asm=AWKWARD), tmp_path / "out", tokenizer=tmp_path / "changed.json")
    assert lines_of(tmp_path / "out/train.asm") == expected


@pytest.mark.parametrize("options", [{"engine": "reference"}, {"shard_size": "30kB"}])
def test_bytes_do_not_depend_on_engine_or_shard_size(real, tmp_path, options):
    run(real / "in", tmp_path, **options)
    assert data_files(tmp_path) == data_files(real / "out")


def test_the_real_command_writes_the_same_bytes(real, tmp_path):
    summary_of("asm", "-i", real / "in", "-o", tmp_path, "-s", "asm", "-t", "eqn", "--shard-size", "70kB")
    assert data_files(tmp_path) == data_files(real / "out")


def test_a_rerun_computes_nothing_and_a_grown_input_only_its_tail(real, tmp_path):
    source, output = shutil.copytree(real / "in", tmp_path / "in"), tmp_path / "out"
    first = run(source, output, shard_size="20kB")
    assert first["stages"]["tokenize"]["computed"] > 10
    assert computed(run(source, output, shard_size="20kB")) == {}
    for name in ("train.asm", "train.eqn"):
        write_lines(source / name, [*lines_of(source / name), "ret"])
    grown = computed(run(source, output, shard_size="20kB", tokenizer=output / TOKENIZER))
    assert grown["tokenize"] == 2
    assert "train" not in grown
    run(source, tmp_path / "fresh", tokenizer=real / "out" / TOKENIZER)
    assert data_files(output) == data_files(tmp_path / "fresh")


def test_dictionary_items_and_summary(tmp_path):
    sides = {"train_asm": ["b a b", "", "c b a d e"], "valid_asm": ["a new <unk>"]}
    source = write_folder(tmp_path / "in", **sides, train_eqn=["x", "y", "x"], valid_eqn=["z " * 9])
    details = run(source, tmp_path / "out", tokenizer="none")["details"]
    fillers = [f"madeupword{number:04d} 0" for number in range(7)]
    assert lines_of(tmp_path / "out/dict.asm.txt") == ["b 3", "a 2", "c 1", "d 1", "e 1", *fillers]
    assert items_of(tmp_path / "out/train.asm-eqn.asm") == [[4, 5, 4, 2], [2], [6, 4, 5, 7, 8, 2]]
    assert items_of(tmp_path / "out/valid.asm-eqn.asm") == [[5, 3, 3, 2]]
    assert details["longest_line"] == 5
    assert details["train.asm"] == {"lines": 3, "tokens": 11, "unknown_rate": 0}
    assert (details["valid.asm"]["unknown_rate"], details["valid.eqn"]["unknown_rate"]) == (0.25, 0.9)


def test_the_summary_counts_characters_that_the_tokenizer_does_not_know(tmp_path):
    source = write_folder(tmp_path / "in", train_asm=["mov 0x10"], test_asm=["mov ж ж"])
    summary = run(source, tmp_path / "out")
    assert (summary["details"]["longest_line"], summary["details"]["test.asm"]["unknown_rate"]) == (5, 0.5)
    assert "no train.eqn" in summary["warnings"][0]


CODE = ["mov $0x10,%eax ; café", "", "add 12 ; ret"]
TEXT = "".join(f"{line}\n" for line in CODE)


def run_saved(folder, content, name="train.asm", **options):
    source = write_folder(folder / "my [raw] données", train_eqn=["x + 1", "y", "2"])
    (source / name).write_bytes(content)
    return run(source, folder / "out", **options)["counts"], data_files(folder / "out")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run_saved(tmp_path_factory.mktemp("clean"), TEXT.encode())


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "blank lines at the end of one side": f"{TEXT}\n \r\n\n".encode(),
    "utf-8 mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    **{f"{c!r} in a line": TEXT.replace("mov ", f"mov{c}").encode() for c in "\r\u2028\x85\f"},
}


@pytest.mark.parametrize("options", [{"shard_size": "1"}, {"engine": "reference"}])
@pytest.mark.parametrize("form", SAVED)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, clean, form, options):
    assert run_saved(tmp_path, SAVED[form], **options) == clean


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_an_archive_gives_the_clean_result(tmp_path, clean, suffix, library):
    assert run_saved(tmp_path, library.compress(TEXT.encode()), f"train.asm.{suffix}") == clean


def test_another_encoding_once_it_is_named(tmp_path, clean):
    assert run_saved(tmp_path, TEXT.encode("cp1252"), encoding="cp1252") == clean


def test_a_lone_cr_or_nul_does_not_end_a_line_as_cr_does_in_fairseq(tmp_path):
    run_saved(tmp_path, b"a\rb\na\0b\nb\n", tokenizer="none")
    assert items_of(tmp_path / "out/train.asm-eqn.asm") == [[5, 4, 2], [6, 2], [4, 2]]


def test_blank_lines_at_the_end_are_dropped_only_to_even_the_sides(tmp_path):
    source = write_folder(tmp_path / "in", train_asm=["a", "", "", ""], train_eqn=["x", ""])
    run(source, tmp_path / "out")
    assert items_of(tmp_path / "out/train.asm-eqn.asm") == [[4, 2], [2]]


BROKEN = {
    "unequal sides, which fairseq accepts": (b"a\nb\n", r"train.asm has 2 lines, but .*train.eqn has 3 lines"),
    "not utf-8": (b"a\nb\ncaf\xe9\n", r"train.asm, line 3: byte 0xe9 is not UTF-8.*--encoding"),
    "cut archive": (gzipped(TEXT.encode())[:-6], "truncated or damaged"),
    "empty": (b"", "train.asm is empty"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_bad_input_is_named_and_leaves_the_earlier_output_whole(tmp_path, fault):
    run_saved(tmp_path, TEXT.encode())
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match=BROKEN[fault][1]):
        run_saved(tmp_path, BROKEN[fault][0])
    assert snapshot(tmp_path / "out") == before


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.storage.inputs.sources.MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match=r"train.asm, line 2: longer than the limit of 1 MB"):
        run_saved(tmp_path, b"a\n" + b"x" * (20 << 20) + b"\nc\n")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train_eqn"], "has no train.asm"),
        (["train_asm", "train_eqn", "valid_eqn"], "has no valid.asm"),
        (["train_asm", "valid_asm", "valid_eqn"], "has no train.eqn to build a dictionary from"),
    ],
)
def test_a_missing_file_is_named(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        run(write_folder(tmp_path / "in", **{name: ["a"] for name in names}), tmp_path / "out")


def test_the_output_never_replaces_the_input(tmp_path):
    with pytest.raises(InputError, match=r"train.asm is an input of this run"):
        run(write_folder(tmp_path, train_asm=CODE), tmp_path, overwrite=True)
    assert lines_of(tmp_path / "train.asm") == CODE


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("srcdict", "a 1\n\nb\n", "given, line 3: expected a symbol, a space and a count"),
        ("srcdict", "Exported in 2024\na 1\n", "given, line 1: expected a symbol"),
        ("tgtdict", "a 1\na 2\n", "given, line 2: a is in the dictionary already"),
        ("srcdict", "", "given is empty"),
        ("tokenizer", "{}", "given is not a tokenizer.json"),
        ("tokenizer", '{"model": {"type": "BPE", "unk_token": "?", "vocab": {}, "merges": []}}', "unknown token '?"),
    ],
)
def test_a_bad_dictionary_or_tokenizer_is_named(tmp_path, option, content, message):
    (tmp_path / "given").write_text(content)
    with pytest.raises(InputError, match=message):
        run_saved(tmp_path, TEXT.encode(), **{option: tmp_path / "given"})


def test_a_dictionary_however_it_was_saved(tmp_path):
    (tmp_path / "given").write_bytes("b\t3\r\n\r\n  a   2 \r\n<s> 1 #fairseq:overwrite".encode("utf-16"))
    run_saved(tmp_path, b"a\nb\n<s>\n", tokenizer="none", srcdict=tmp_path / "given")
    assert lines_of(tmp_path / "out/dict.asm.txt") == ["b 3", "a 2", "<s> 1 #fairseq:overwrite"]
    assert items_of(tmp_path / "out/train.asm-eqn.asm") == [[5, 2], [4, 2], [6, 2]]


@pytest.mark.parametrize("seed", range(10))
def test_the_word_table_kernels_equal_their_twins_and_cut_as_the_callback_does(monkeypatch, seed):
    monkeypatch.setattr(kernels, "_FIRST_SLOTS", 4)
    rng = random.Random(seed)
    alphabet = [*map(chr, range(128)), *"é²\u3000😀", *["0x", "0", "19", "a", " ", "@", "U", "@@UNK@@"] * 15]
    lines = ["".join(rng.choices(alphabet, k=rng.choice([0, 1, 3, 40]))) for _ in range(200)]
    texts = Texts.from_strings(lines)
    for cut in (False, True):
        plain, words = assembly.number_words(texts, tuned=False, cut=cut)
        tuned, tuned_words = kernels.number_words_tuned(texts, cut)
        assert (tuned.tolist(), tuned_words) == (plain.tolist(), words)
    pieces = Counter(piece for line in lines for piece, _ in asm_recipe.callback().pre_tokenize_str(line))
    assert assembly.count_pieces(words, np.bincount(plain.values).tolist()) == pieces
    parts = Ragged.from_rows([rng.choices(range(99), k=rng.randrange(4)) for _ in words])
    assert kernels.expand_tuned(plain, parts).tolist() == assembly.expand(plain, parts, False).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_the_training_kernel_equals_the_trainer_of_tokenizers(monkeypatch, seed):
    monkeypatch.setattr(assembly, "SMALLEST_TUNED_BYTES", 0)
    rng = random.Random(seed)
    # Few letters and small counts make many ties and overlapping pairs.
    letters = "abé𝐱_c"[: 1 + seed % 6]
    pieces = Counter("".join(rng.choices(letters, k=rng.randint(1, 14))) for _ in range(rng.choice([1, 20, 500])))
    for vocab_size in (1, 25, 30_000):
        assert assembly.train(pieces, vocab_size) == assembly.train_on_lines(pieces.elements(), vocab_size)


def test_the_example_compiles_its_equations_or_names_what_is_missing(tmp_path, monkeypatch):
    calling, plain = make_functions.compiled(["sin ( x )", "x + y"])
    assert ("sin" in calling, "sin" in plain, "add" in plain) == (True, False, True)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="needs cc and objdump"):
        make_functions.main(tmp_path)


@pytest.mark.parametrize("suffix", ["asm", "eqn"])
def test_many_empty_lines_are_a_finding(tmp_path, suffix):
    def findings(empty):
        sides = {"train_asm": ["nop"] * 100, "train_eqn": ["x"] * 100}
        sides[f"train_{suffix}"][50 : 50 + empty] = [" "] * empty
        return run(write_folder(tmp_path / "in", **sides), tmp_path / "out", shard_size="100")["findings"]

    assert findings(10) == []
    [finding] = findings(40)
    assert finding.startswith(f"Empty lines in train.{suffix}: 40 of 100 (40%).")
    assert f"train.{suffix}, line 51." in finding


def test_a_file_that_is_passed_over_is_named_and_dev_is_the_validation_split(tmp_path):
    folder = write_folder(tmp_path / "in", train_asm=["nop"], train_eqn=["x"], dev_asm=["ret"], dev_eqn=["y"])
    (folder / "train.asm.gz").write_bytes(gzipped(b"nop\nret\n"))
    assert run(folder, tmp_path / "out")["warnings"] == [
        f"Of {folder}/train.asm, {folder}/train.asm.gz, only {folder}/train.asm is read.",
    ]
    assert (tmp_path / "out/valid.asm-eqn.eqn.bin").exists()


def test_a_run_without_the_training_text_does_not_claim_to_have_looked_for_leaks(tmp_path):
    source = write_folder(tmp_path / "in", train_asm=["a b"], train_eqn=["x"], test_asm=["a b"], test_eqn=["x"])
    assert "also in train" in run(source, tmp_path / "out", tokenizer="none")["details"]["checked"]
    given = {"srcdict": f"{tmp_path}/out/dict.asm.txt", "tgtdict": f"{tmp_path}/out/dict.eqn.txt", "tokenizer": "none"}
    details = asm(testpref=f"{source}/test", output=f"{tmp_path}/more", runner="inline", **given)["details"]
    assert "also in train" in details["not_checked"]
    assert "also in train" not in details["checked"]
