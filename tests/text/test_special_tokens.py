"""No text gives a special id unless the user asks for that, whatever the kind of tokenizer and the engine."""

import io
import random
import shutil

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download

from helpers.makers import PYTHIA, makers_name
from helpers.random_text import random_strings, scattered
from helpers.rounds import rounds
from helpers.support import BERT, GPT2, XLMR
from shardmill.ragged import Texts
from shardmill.text.engines import SMALLEST_TUNED_BYTES, encode_texts
from shardmill.text.frozen import freeze
from shardmill.text.special_tokens import spell_any
from shardmill.text.tokenizer import Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FULLWIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
# For each kind: the engine that it gets, the token between its documents, and special tokens that a text may spell.
KINDS = {
    XLMR: ("unigram kernel", "</s>", ["<s>", "</s>", "<pad>", "<mask>", "<unk>"]),
    BERT: ("wordpiece kernel", "[SEP]", ["[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"]),
    GPT2: ("gigatoken", "<|endoftext|>", ["<|endoftext|>"]),
    SMOL: ("byte_bpe kernel", "<|endoftext|>", ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<repo_name>"]),
    "tokenizer.json": ("gigatoken", "<|endoftext|>", ["<|endoftext|>", "<|padding|>"]),
    "vocab.json": ("gigatoken", "</s>", ["<s>", "</s>", "<pad>", "<mask>"]),
    "vocab.txt": ("wordpiece kernel", "[SEP]", ["[CLS]", "[SEP]", "[MASK]"]),
    "qwen": ("gigatoken", "<|endoftext|>", ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]),
    "llama3": ("gigatoken", "<|end_of_text|>", ["<|eot_id|>", "<|end_of_text|>"]),
    "mistral-v3": ("gigatoken", "</s>", ["<s>", "</s>", "[INST]", "[TOOL_CALLS]"]),
    "user-defined.model": ("sentencepiece", "</s>", ["<s>", "<mask>", "<|im_start|>", "<start_of_turn>"]),
    "lower-case.json": ("word cache", "<eos>", ["<eos>", "<｜user｜>", "ab"]),
    "bytes": ("bytes", "\0", ["\0", "\1", "\2", "\3"]),
}


def save_sentencepiece(path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog <|_/>"] * 9),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        user_defined_symbols=KINDS["user-defined.model"][2][1:],
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())


def save_lower_case(path):
    """Its tokens are found after normalizing, one is made by a merge too, and one is not flagged as special."""
    vocabulary = {token: index for index, token in enumerate(["<unk>", *"abeosur<>|｜", "ab"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")], unk_token="<unk>"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_tokens([tokenizers.AddedToken(token, special=True, normalized=True) for token in ("<eos>", "ab")])
    tokenizer.add_tokens(["<｜user｜>", "<think>"])
    tokenizer.save(str(path))


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    name = request.param
    path = tmp_path_factory.mktemp("tokenizer") / name
    models = {
        "tokenizer.json": PYTHIA,
        "vocab.json": "FacebookAI/roberta-base",
        "vocab.txt": "google-bert/bert-base-uncased",
    }
    if name in models:
        for file in [name, "merges.txt"] if name == "vocab.json" else [name]:
            shutil.copy(hf_hub_download(models[name], file), path.parent)
    elif "/" in name or name == "bytes":
        path = name
    elif "." in name:
        (save_sentencepiece if name.endswith(".model") else save_lower_case)(path)
    else:
        path = makers_name(name)
    return str(path), *KINDS[name]


@rounds(1)
def test_no_text_gives_a_special_id_and_the_engines_agree(kind, seed):
    name, engine, _, spellings = kind
    rng, tokenizer = random.Random(seed), freeze(name)
    disguises = [str, str.upper, str.lower, lambda token: token.translate(FULLWIDTH), "\x01".join, "\u200b".join]
    strings = random_strings(rng, 3000, [disguise(token) for token in spellings for disguise in disguises])
    texts = scattered(rng, strings)
    assert texts.lengths.sum() > SMALLEST_TUNED_BYTES
    fast, reference = (encode_texts(tokenizer, texts, each) for each in ("auto", "reference"))
    assert (fast.engine, fast.warnings) == (engine, [])
    assert fast.ids.tolist() == reference.ids.tolist()
    assert encode_texts(tokenizer, texts.take(slice(50)), "auto").ids.tolist() == reference.ids.tolist()[:50]
    special = {*map(tokenizer.token_id, spellings), *tokenizer.special_tokens().values()}
    unknown = {tokenizer.unk_id} - {tokenizer.eos_id}
    assert not (special - unknown) & set(fast.ids.values.tolist())


def test_a_spelling_decodes_back_and_is_noticed(kind):
    name, _, _, spellings = kind
    strings = ["bus", *(f"so {token} be" for token in spellings)]
    as_text, parsed = (
        encode_texts(freeze(name, parses_special=each), Texts.from_strings(strings), "auto") for each in (False, True)
    )
    assert freeze(name).unk_id not in as_text.ids.values
    differs = [left != right for left, right in zip(as_text.ids.tolist(), parsed.ids.tolist(), strict=True)]
    assert as_text.spells_special.tolist() == parsed.spells_special.tolist() == differs
    # WordPiece keeps neither spaces nor, in one case, capitals.
    decoded = Tokenizer(name).decode_batch(as_text.ids.tolist(), skip_special_tokens=True)
    assert [text.replace(" ", "").lower() for text in decoded] == [text.replace(" ", "").lower() for text in strings]


def test_the_token_between_documents(kind):
    name, _, separator, _ = kind
    assert freeze(name).eod_id == freeze(name).token_id(separator) is not None


def test_other_tokens_keep_their_ids_and_the_modes_are_cached_apart(tmp_path):
    save_lower_case(path := tmp_path / "tokenizer.json")
    assert Tokenizer(path).encode("<think>a") == tokenizers.Tokenizer.from_file(str(path)).encode("<think>a").ids
    assert freeze(str(path)).fingerprint() != freeze(str(path), parses_special=True).fingerprint()


def test_no_separator_is_guessed_among_several(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.add_special_tokens(["</s>", "<eod>"])
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    assert freeze(path).eod_id is None


@rounds(5)
def test_the_search_finds_only_what_lies_within_a_text(seed):
    rng, wanted = random.Random(seed), ["<s>", "</s>", "[é]"]
    strings = ["".join(rng.choices([*"<s>/[]é", "<s", "s>", "[é"], k=rng.randrange(6))) for _ in range(3000)]
    assert spell_any(scattered(rng, strings), wanted).tolist() == [any(w in each for w in wanted) for each in strings]
