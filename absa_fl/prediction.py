"""Polarities from a trained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from absa_fl.data.example import POLARITIES, Mention
from absa_fl.model.folder import ModelBundle
from absa_fl.model.hardware import choose_device, place


def predict(folder: Path, mentions: Sequence[Mention]) -> list[dict[str, Any]]:
    bundle = ModelBundle.load(folder)
    place(bundle.classifier, choose_device("auto"), "fp32")
    logits = bundle.classifier.infer(bundle.codec().encode(mentions))
    return [
        {
            "text": mention.text,
            "aspect": mention.aspect,
            "polarity": POLARITIES[int(row.argmax())],
            "probabilities": dict(zip(POLARITIES, row.tolist(), strict=True)),
        }
        for mention, row in zip(mentions, torch.from_numpy(logits).softmax(dim=1), strict=True)
    ]
