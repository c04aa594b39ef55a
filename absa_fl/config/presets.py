"""The values that a preset stands for, in each mode."""

from typing import Any

# Silva and Marcacini 2021. They give only the most epochs, so the patience is our choice.
SECOND_PAPER = {"memory": "off", "max_length": 256, "epochs": 32, "patience": 4}

_PAPER = {"pooling": "sentence", "batch_size": 16, "epochs": 4}
_ASPECT_POOLING = {"pooling": "aspect", "batch_size": 32}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {**_PAPER, "encoder": "google-bert/bert-base-uncased", "learning_rate": 2e-5},
    "paper-large": {**_PAPER, "encoder": "google-bert/bert-large-uncased", "learning_rate": 1e-5},
    "deberta": {
        **_PAPER,
        **SECOND_PAPER,
        "encoder": "microsoft/deberta-base",
        "learning_rate": 2e-5,
    },
    "quick": {
        **_ASPECT_POOLING,
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "learning_rate": 1e-4,
        "epochs": 3,
    },
    "best": {
        **_ASPECT_POOLING,
        "encoder": "FacebookAI/roberta-base",
        "learning_rate": 4e-5,
        "layer_decay": 0.9,
        "epochs": 4,
    },
    "large": {
        **_ASPECT_POOLING,
        "encoder": "FacebookAI/roberta-large",
        "aspect_segment": False,
        "rank": 16,
        "frozen_layers": 8,
        "learning_rate": 3e-4,
        "epochs": 3,
    },
}

# In secure mode a batch is divided among the nodes, and adapters need a higher rate.
SECURE_ONLY = {
    "rank": None,
    "frozen_a": True,
    "round_steps": 6,
    "update_bits": 4,
    "server_rate": 2.5,
}
PRIVATE = {"private_steps": 30, "sampling_rate": 0.25, "private_rate": 0.14}
_SECURE_TIMEOUTS = {"node_timeout": 600, "wait": 3600}  # A node trains a round before it answers.
_SECURE_RATE = 4e-4
_SECURE_TUNED = {"quick": {"learning_rate": 5e-4, "epochs": 4}}
_SECURE_BATCH_FACTOR = 3
# Once small files are learnt by heart, the few texts that are still wrong make up a whole sum.
_SECURE_MIN_STEPS = 30

_FINDING: dict[str, dict[str, Any]] = {
    "quick": {"batch_size": 16, "learning_rate": 2e-4, "epochs": 4},
    "best": {"batch_size": 16, "learning_rate": 5e-5, "epochs": 5},
    "large": {"batch_size": 16, "epochs": 4},
}
_FINDING_SECURE = {"batch_size": 48, "epochs": 5, "min_steps": 60}
_FINDING_SUMS = {"round_steps": 12, "server_rate": 2.0, "private_rate": 0.35}

# The base model's recipe. A preset without a rate here keeps that of `--find-aspects`.
_BASE = {"memory": "off", "train_word_tables": False, "batch_size": 32, "min_steps": 0}
_BASE_BY_PRESET = {"quick": {"learning_rate": 3e-4}, "best": {"learning_rate": 5e-5}}
_BASE_BY_DATA = {"corpus": {"epochs": 3}, "public": {"epochs": 1}}
# Its texts are English. Trained in full, this encoder forgets what other languages share with them.
_BASE_BY_ENCODER = {
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": {
        "frozen_layers": 6,
        "learning_rate": 1e-4,
    }
}

# The settings of `distill`'s student. Its targets are many and soft, so it needs no dropout.
STUDENT = {
    "preset": "quick",
    "memory": "off",
    "aspect_segment": False,
    "dropout": 0.0,
    "learning_rate": 3e-4,
    "layer_decay": 0.8,
    "epochs": 3,
}

# `adapt` fine-tunes a shared model for these epochs, at this share of its preset's rate.
ADAPTING_EPOCHS, ADAPTING_RATE_SHARE = 2, 0.25


def min_steps_alone(find_aspects: bool) -> int:
    """Return the fewest steps of a model that a federation is compared with.

    A few epochs of a small file leave it undertrained, which would flatter the federation.
    """
    return 200 if find_aspects else 120


def secure_rank(examples: int) -> int:
    """Return the adapters' rank for this number of training examples.

    A higher rank learns more. It also shows more of the words in each sum, which only the many
    texts of a large federation hide.
    """
    return 128 if examples >= 5000 else 64


def secure_defaults(preset: str) -> dict[str, Any]:
    """Return what secure mode changes in a preset."""
    return {
        **SECURE_ONLY,
        **PRIVATE,
        **_SECURE_TIMEOUTS,
        "learning_rate": _SECURE_RATE,
        "layer_decay": 1.0,
        "frozen_layers": None,
        "min_steps": _SECURE_MIN_STEPS,
        "batch_size": _SECURE_BATCH_FACTOR * PRESETS[preset]["batch_size"],
        **_SECURE_TUNED.get(preset, {}),
    }


def finding_defaults(preset: str, secure: bool, asks_for_memory: bool) -> dict[str, Any]:
    """Return what `--find-aspects` changes. An example is then a sentence with all its marks."""
    tuned = _FINDING_SECURE if secure and preset in _FINDING else _FINDING.get(preset, {})
    sums, memory = _FINDING_SUMS if secure else {}, {} if asks_for_memory else {"memory": "off"}
    return {"pooling": "aspect", **tuned, **sums, **memory}


def base_defaults(preset: str, data: str, encoder: str) -> dict[str, Any]:
    """Return what the base model's run changes, on the "corpus" alone or with "public" data too."""
    recipe = _BASE | _BASE_BY_PRESET.get(preset, {}) | _BASE_BY_DATA.get(data, {})
    return {"find_aspects": True, **recipe, **_BASE_BY_ENCODER.get(encoder, {})}
