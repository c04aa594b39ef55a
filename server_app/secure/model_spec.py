"""How the server describes its model to secure nodes."""

import re
from pathlib import Path

from absa_fl.config.presets import secure_rank
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.config.start import lineage_of
from absa_fl.model.adapters import encoder_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol.secure import HUB_NAME, ModelSpec


def model_spec(
    bundle: ModelBundle, settings: Settings, own: SecureSettings, shapes: dict[str, list[int]]
) -> ModelSpec:
    """Describe a `bundle` whose encoder is still the pretrained one."""
    model, precision = settings.model, settings.hardware.precision
    assert precision != "int8"
    on_hub = re.match(HUB_NAME, model.encoder) and not Path(model.encoder).is_dir()
    return ModelSpec(
        featurizer=bundle.featurizer(),
        find_aspects=model.find_aspects,
        encoder=model.encoder if on_hub else None,
        encoder_revision=model.encoder_revision,
        encoder_hash=encoder_hash(bundle.classifier.encoder),
        pooling=model.pooling,
        rank=own.rank or secure_rank(examples=0),
        frozen_layers=own.frozen_layers or 0,
        frozen_a=own.frozen_a,
        start=lineage_of(model.encoder),
        proximal_mu=own.proximal_mu or 0,
        update_bits=own.update_bits,
        shapes=shapes,
        precision=precision,
        dropout=model.dropout,
        **settings.optimizer.model_dump(exclude={"layer_decay"}),
    )
