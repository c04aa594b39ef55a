import json

import pytest
from flwr.app import RecordDict
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from absa_fl.data.document import SPLITS
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.readability import Readability, knows_script, languages_of
from client_app.shard import Shard, encode_shard, unknown_share
from tests.support.spans import marked

ENGLISH = ["The soup was hot, and the café was nice 😀", "Great soup!"]
OTHER = [
    "Суп был очень вкусный",
    "电池太差了",
    "อาหารแย่มาก",
    "국이 맛있었어요",
    "部屋はきれいでした",
]


def trained(kind, texts):
    if kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    else:
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(special_tokens=["[UNK]"])
    trainer.show_progress = False
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer, tokenizer.token_to_id("[UNK]")


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_tokenizer_reads_the_scripts_that_it_was_made_for(kind):
    english, every = trained(kind, ENGLISH), trained(kind, ENGLISH + OTHER)
    assert [knows_script(text, *english) for text in OTHER] == [False] * len(OTHER)
    assert all(knows_script(text, *every) for text in ENGLISH + OTHER)
    assert knows_script("The soup was hot 🥵 — très hot", *english)


def test_a_word_that_is_only_spelt_out_is_not_read():
    tokenizer, unknown = trained("pieces", ENGLISH)
    tokenizer.add_tokens(list("супвкный"))
    assert unknown not in tokenizer.encode("суп вкусный").ids
    assert not knows_script("суп вкусный", tokenizer, unknown)


def test_a_node_counts_unreadable_texts_that_have_no_unknown_token(encoder):
    tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
    tokenizer.add_tokens(list("супвкный"))
    featurizer = Featurizer(tokenizer.to_str(), [], 64, tokenizer.token_to_id("[UNK]"))
    examples = [marked("суп вкусный", ("суп", 2)), *[marked("The soup was hot.", ("soup", 2))] * 3]
    shard = Shard("north", None, "own", [], {"north": dict.fromkeys(SPLITS, examples)})
    encode_shard(state := RecordDict(), shard, featurizer, POLARITY, 0)
    assert unknown_share(state, shard, featurizer) == 0.25


def readability(encoder, languages=None):
    tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
    featurizer = Featurizer(tokenizer.to_str(), [], 64, tokenizer.token_to_id("[UNK]"))
    return Readability(featurizer, languages)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("El servicio fue muy lento y la comida llegó fría.", "Spanish"),
        ("MUY MAL SERVICIO", "Spanish"),
        ('<p class="the review of the day">Het eten was koud en de bediening traag.</p>', "Dutch"),
        ("Sehr übersichtlich", "German"),
        ("Суп был очень вкусный", "Russian"),
    ],
)
def test_another_language_is_named(text, language, encoder):
    assert readability(encoder).fault(text) == f"in {language}, which the model cannot read"


@pytest.mark.parametrize(
    "text",
    [
        "Super",
        "Brilliant",
        "It’s great!",
        "GREAT FOOD",
        "👍" * 20,
        "Great food 😍😍😍😍😍😍😍",
        "5/5",
        "",
    ],
)
def test_short_english_and_emoji_are_read(text, encoder):
    assert not readability(encoder).fault(text)


def test_a_models_record_overrules_its_vocabulary(encoder):
    spanish = "El servicio fue muy lento y la comida llegó fría."
    assert readability(encoder).languages == ["en"]
    assert not readability(encoder, ["en", "es"]).fault(spanish)
    assert not readability(encoder, []).fault(spanish)


def test_a_vocabulary_shows_its_languages(real_data):
    def texts(language):
        lines = (real_data / f"quads/semeval16/{language}/train.json").read_text().splitlines()
        return [json.loads(line)["text"] for line in lines]

    def of_words(texts):
        """A trained vocabulary would differ from run to run."""
        words = sorted({word for text in texts for word in text.lower().split()})
        return Tokenizer(models.WordLevel({word: row for row, word in enumerate(words)}))

    assert languages_of(of_words(texts("es"))) == ["es"]
    assert {*languages_of(of_words(texts("es") + texts("nl")))} == {"es", "nl"}
    assert languages_of(of_words(ENGLISH)) == []
