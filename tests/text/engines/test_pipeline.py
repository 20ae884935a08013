"""Which engine a tokenizer gets, on small tokenizers that differ in one step."""

import pytest
from tokenizers import AddedToken, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from shardmill.ragged import Texts
from shardmill.text.engines.tuned import tuned_engine
from text.engines.conftest import encode

SPLIT_METASPACE = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
MODELS = {
    "bpe": (lambda: models.BPE(unk_token="<unk>"), trainers.BpeTrainer, {}),
    "unigram": (models.Unigram, trainers.UnigramTrainer, {"unk_token": "<unk>"}),
    "wordpiece": (lambda: models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, {}),
}
CASES = {
    "unigram": ("unigram", "unigram", None, SPLIT_METASPACE, [AddedToken("12", single_word=True)]),
    "bert": ("wordpiece", "wordpiece", norm.BertNormalizer(), pre.BertPreTokenizer(), ["VAN", "É"]),
    "bert-unclean": ("wordpiece", "wordpiece", norm.BertNormalizer(False, False), pre.BertPreTokenizer(), []),
    "metaspace": ("cache", "unigram", norm.NFKC(), pre.Metaspace(), []),
    "whitespace": ("cache", "bpe", norm.Sequence([norm.NFD(), norm.Lowercase()]), pre.Whitespace(), []),
    "digits": ("cache", "bpe", norm.NFC(), pre.Sequence([pre.Digits(True), pre.ByteLevel()]), []),
    "lstrip": ("cache", "bpe", None, pre.ByteLevel(), [AddedToken("<mask>", lstrip=True)]),
    "lines": ("cache", "bpe", norm.NFC(), pre.ByteLevel(False), [AddedToken("<mask>", lstrip=True)]),
    "token-across-lines": ("cache", "bpe", norm.NFC(), pre.ByteLevel(False), ["a\nb"]),
    "rstrip": (None, "bpe", None, pre.ByteLevel(), [AddedToken("<mask>", rstrip=True)]),
    "spaced-token": (None, "bpe", None, pre.Whitespace(), ["x k"]),
    "normalized-to-spaced": (None, "wordpiece", norm.BertNormalizer(), pre.BertPreTokenizer(), ["中"]),
    "no-pre-tokenizer": (None, "bpe", None, None, []),
    "unsplit": (None, "bpe", None, pre.Metaspace(split=False), []),
    "no-regex": (None, "bpe", None, pre.ByteLevel(use_regex=False), []),
    "strip": (None, "bpe", norm.Strip(), pre.ByteLevel(), []),
}


def train(texts, model, normalizer=None, pre_tokenizer=None, added=()):
    make_model, trainer, options = MODELS[model]
    tokenizer = Tokenizer(make_model())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(texts[:60], trainer(vocab_size=300, special_tokens=["<unk>"], **options))
    tokenizer.add_tokens(list(added))
    return tokenizer


@pytest.mark.parametrize("case", CASES)
def test_the_choice_is_exact(case, awkward_texts, freeze_built):
    kind, *parts = CASES[case]
    frozen = freeze_built(train(awkward_texts, *parts))
    engine = tuned_engine(frozen)
    assert (engine and engine.kind) == kind

    strings = [*awkward_texts, "a\nb c\n<mask>d\n\n e \nf\n"]
    encodings = Tokenizer.from_file(frozen.name).encode_batch_fast(strings, add_special_tokens=False)
    texts = Texts.from_strings(strings)
    ids = engine.encode(texts) if engine else encode(frozen, texts, "auto")[0]
    assert ids.tolist() == [encoding.ids for encoding in encodings]
