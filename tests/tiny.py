"""Real architectures and tokenizers, small enough to train in a second."""

import torch
from transformers import AutoConfig, AutoModel, BertTokenizer, RobertaTokenizer

from absa_fl.data.datasets import find_datasets, read_splits
from absa_fl.data.pinned import SAMPLE
from topic_model.corpus import domain_files
from topic_model.counts import count_words
from topic_model.settings import TopicSettings
from topic_model.training import train_topics


def sample_examples():
    _, datasets = find_datasets([], SAMPLE)
    return [example for dataset in datasets for example in read_splits(dataset)["train"]]


def sample_topics():
    settings = TopicSettings(topics=6, vocab_size=200, min_steps=60)
    counts = count_words([domain_files(SAMPLE / "unlabelled")], settings, "test text")
    return train_topics(counts, settings, "test text", lambda done, total: None)


def tokenizer_for(kind):
    texts = [example.text for example in sample_examples()]
    if "roberta" in kind:
        return RobertaTokenizer().train_new_from_iterator(texts, 600, show_progress=False)
    # Whole words and single letters: WordPiece's trainer gives another vocabulary each time.
    words = {word.strip(".,!?") for text in texts for word in text.lower().split()}
    letters = "abcdefghijklmnopqrstuvwxyz0123456789.,!?'-[]"
    pieces = sorted(words | set(letters) | {f"##{letter}" for letter in letters})
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return BertTokenizer(vocab={piece: row for row, piece in enumerate(special + pieces)})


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
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
