"""An untrained model on a tiny encoder."""

import torch

from absa_fl.api import Model
from absa_fl.config.resolve import resolve_settings
from absa_fl.inference.predictor import Predictor
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place
from absa_fl.model.loaded import LoadedModel
from topic_model.topics import Topics

CPU = torch.device("cpu")


def build(folder, topic_file, precision="fp64", **given):
    settings = resolve_settings({"dropout": 0.0} | given)
    pretrained = load_encoder(str(folder), settings.model.dropout)
    bundle = ModelBundle.start(pretrained, Topics.load(topic_file), settings.model, settings.seed)
    place(bundle.classifier, CPU, precision)
    return bundle


@torch.no_grad()
def shaken(model):
    """Biases start at 0, where a fault in their use hides."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


def on_torch(folder):
    """Load a model as if it had no graph."""
    return Model(Predictor(LoadedModel.of(ModelBundle.load(folder))))
