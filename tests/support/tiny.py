"""Real architectures and tokenizers, small enough to train in a second."""

import io
from functools import cache

import sentencepiece
import torch
from tokenizers import ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoConfig,
    AutoModel,
    BertTokenizer,
    DebertaTokenizer,
    DebertaV2Tokenizer,
    PreTrainedTokenizerFast,
    RobertaTokenizer,
    XLMRobertaTokenizer,
)

from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.data.pinned import SAMPLE
from topic_model.corpus import domain_files
from topic_model.topics import TopicSettings
from topic_model.training import count_words, train_topics

_DEBERTA = {
    "relative_attention": True,
    "position_biased_input": False,
    "pos_att_type": ["c2p", "p2c"],
    "type_vocab_size": 0,
}
# What sets the published models apart from their architecture's defaults.
_AS_PUBLISHED = {
    "deberta": _DEBERTA,
    "deberta-v2": {  # The architecture of DeBERTa v3.
        **_DEBERTA,
        "position_buckets": 16,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    "modernbert": {"local_attention": 8},
    "roberta": {"type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
}


def sample_examples():
    _, datasets = find_datasets([], SAMPLE)
    return [example for dataset in datasets for example in split_examples(dataset)["train"]]


def sample_topics():
    settings = TopicSettings(topics=6, vocab_size=200, min_steps=60)
    counts = count_words([domain_files(SAMPLE / "unlabelled")], settings, "test text")
    return train_topics(counts, settings, "test text", lambda done, total: None)


def tokenizer_for(kind):
    texts = [example.text for example in sample_examples()]
    if kind in ("roberta", "deberta"):
        untrained = RobertaTokenizer() if kind == "roberta" else DebertaTokenizer()
        return untrained.train_new_from_iterator(texts, 600, show_progress=False)
    if kind == "modernbert":
        return modernbert_tokenizer(texts)
    if kind == "xlm-roberta":
        special = ["<s>", "<pad>", "</s>", "<unk>"]
        return XLMRobertaTokenizer(vocab=[(one, 0.0) for one in special] + unigrams())
    if kind == "deberta-v2":
        special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]"]
        return DebertaV2Tokenizer(vocab=[(one, 0.0) for one in special] + unigrams())
    # Whole words and single letters: WordPiece's trainer gives another vocabulary each time.
    words = {word.strip(".,!?") for text in texts for word in text.lower().split()}
    letters = "abcdefghijklmnopqrstuvwxyz0123456789.,!?'-[]"
    pieces = sorted(words | set(letters) | {f"##{letter}" for letter in letters})
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return BertTokenizer(vocab={piece: row for row, piece in enumerate(special + pieces)})


def modernbert_tokenizer(texts):
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(texts, 600, show_progress=False, special_tokens=[*special.values()])
    trained.post_processor = TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, **special)


@cache
def sentencepiece_model():
    """With DeBERTa v3's special tokens."""
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(example.text for example in sample_examples()),
        model_writer=(model := io.BytesIO()),
        vocab_size=400,
        character_coverage=1,
        num_threads=1,
        minloglevel=2,
        **{f"{name}_id": row for row, name in enumerate(special)},
        **{f"{name}_piece": piece for name, piece in special.items()},
    )
    return model.getvalue()


def unigrams():
    model = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    return [(model.id_to_piece(row), model.get_score(row)) for row in range(4, len(model))]


def save_encoder(folder, kind):
    tokenizer = tokenizer_for(kind)
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=66,
        initializer_range=0.1,
        **({"hidden_dim": 64} if kind == "distilbert" else {"intermediate_size": 64}),
        **_AS_PUBLISHED.get(kind, {}),
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
