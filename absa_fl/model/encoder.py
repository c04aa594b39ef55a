"""Loads a Hugging Face encoder and its tokenizer, from the hub or a folder."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from tokenizers.processors import BertProcessing
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils.hub import cached_file

from absa_fl.config.architecture import Architecture
from absa_fl.config.manifest import ENCODER, MANIFEST, model_folder
from absa_fl.core.errors import AbsaError, first_line

# Microsoft publishes these in torch's format alone. Any other name may have come from a server.
# A folder is always its owner's choice, and a model that a server sends can hold no such file.
_WITHOUT_SAFETENSORS = re.compile(r"microsoft/m?deberta-(v[23]-)?(x*small|base|x*large)")


class Pretrained(NamedTuple):
    """An encoder with its tokenizer."""

    encoder: PreTrainedModel
    tokenizer: Any


def load_encoder(name: str, dropout: float = 0, revision: str | None = None) -> Pretrained:
    """Load a model on the hub, an encoder's folder, or a trained model's folder."""
    if Path(name).is_dir() or not sys.stdout.isatty():
        transformers.logging.disable_progress_bar()
    with _explaining_errors(name, revision):
        return _load(_source(name), dropout, revision)


def new_encoder(architecture: Architecture, dropout: float) -> PreTrainedModel:
    """Build an encoder with random weights, as `load_encoder` would build it. It reads no file."""
    config = AutoConfig.for_model(**architecture.model_dump(exclude_none=True))
    set_dropout(config, dropout)
    encoder: PreTrainedModel = _without_pooler(AutoModel.from_config(config, dtype=torch.float32))
    encoder.eval()
    return encoder


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """Load the encoder's tokenizer, without its weights."""
    with _explaining_errors(name, revision):
        return _tokenizer(source := _source(name), _config(source, revision), revision)


def load_config(name: str, revision: str | None = None) -> PreTrainedConfig:
    """Load the encoder's architecture, without its weights."""
    with _explaining_errors(name, revision):
        return _config(_source(name), revision)


def hub_revision(name: str) -> str | None:
    """Return the hub's commit from which the encoder is loaded now, or None for a folder."""
    if Path(name).is_dir():
        return None
    with _explaining_errors(name, None):
        _config(name, None)
        snapshot = Path(str(cached_file(name, "config.json", local_files_only=True))).parent.name
    return snapshot if re.fullmatch("[0-9a-f]{40}", snapshot) else None


def local_encoder(name: str, revision: str | None = None) -> Path | None:
    """Return the encoder's folder if it is one or is in the hub's cache. No network is used."""
    if Path(name).is_dir():
        return Path(name)
    with suppress(ValueError):  # The name is a path, and not one on the hub.
        for weights in ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"):
            if isinstance(file := try_to_load_from_cache(name, weights, revision=revision), str):
                trusted = "safetensors" in weights or _WITHOUT_SAFETENSORS.fullmatch(name)
                return Path(file).parent if trusted else None
    return None


def length_limit(encoder: PreTrainedModel, wanted: int) -> int:
    """Lower the `wanted` length to what the encoder can read. RoBERTa reserves two positions."""
    return min(wanted, getattr(encoder.config, "max_position_embeddings", wanted + 2) - 2)


def keep_layers(encoder: Any, count: int) -> None:
    """Thin the encoder out to so many of its layers, evenly spaced from the first to the last."""
    total = encoder.config.num_hidden_layers
    if count > total or not hasattr(getattr(encoder, "encoder", None), "layer"):
        raise AbsaError(
            f"Cannot keep {count} of this encoder's {total} layers. Give a lower --layers, and an "
            "--encoder that is built like BERT."
        )
    kept = torch.linspace(0, total - 1, count).round().long().tolist()
    encoder.encoder.layer = torch.nn.ModuleList(encoder.encoder.layer[place] for place in kept)
    encoder.config.num_hidden_layers = count


def set_dropout(config: PreTrainedConfig, dropout: float) -> None:
    """Set every dropout rate of the architecture, whatever it calls them."""
    for key, value in config.to_dict().items():
        if "dropout" in key and isinstance(value, int | float):
            setattr(config, key, float(dropout))


@contextmanager
def _explaining_errors(name: str, revision: str | None) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # The hub, tokenizers and safetensors share no base class.
        raise AbsaError(
            f"Cannot load the encoder {name}{f' at encoder-revision {revision}' * bool(revision)}: "
            f"{first_line(error)}. Give --encoder a folder, or a model on the Hugging Face hub "
            "such as google-bert/bert-base-uncased, with a tokenizer and safetensors weights. A "
            "model's first use needs a connection to the hub."
        ) from error


def _source(name: str) -> str:
    model = model_folder(Path(name))
    return str(model / ENCODER) if (model / MANIFEST).is_file() else name


def _config(name: str, revision: str | None) -> PreTrainedConfig:
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise ValueError("there is no such folder")
    config: PreTrainedConfig = AutoConfig.from_pretrained(
        name, revision=revision, trust_remote_code=False
    )
    if config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES or config.is_encoder_decoder:
        raise ValueError(f"{config.model_type} is not a BERT-like encoder")
    # A folder may have come from a server. Each of these can name something to fetch from the hub.
    if getattr(config, "quantization_config", None) or Path(name, "adapter_config.json").exists():
        raise ValueError("it is quantized, or is an adapter for another model")
    config._attn_implementation = None
    return config


def _tokenizer(name: str, config: PreTrainedConfig, revision: str | None) -> Any:
    tokenizer: Any = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    # Without its files, transformers builds a tokenizer that knows the special tokens alone.
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size:
        raise ValueError("its tokenizer is missing, or belongs to another model")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("its tokenizer has no tokenizer.json form")
    if config.model_type == "deberta":  # transformers gives it RoBERTa's two separators.
        tokenizer.backend_tokenizer.post_processor = BertProcessing(
            (tokenizer.sep_token, tokenizer.sep_token_id),
            (tokenizer.cls_token, tokenizer.cls_token_id),
        )
    return tokenizer


def _load(name: str, dropout: float, revision: str | None) -> Pretrained:
    set_dropout(config := _config(name, revision), dropout)
    tokenizer = _tokenizer(name, config, revision)
    may_be_pickled = Path(name).is_dir() or _WITHOUT_SAFETENSORS.fullmatch(name)
    encoder, loading = AutoModel.from_pretrained(
        name,
        config=config,
        revision=revision,
        dtype=torch.float32,
        use_safetensors=None if may_be_pickled else True,
        weights_only=True,
        trust_remote_code=False,
        use_kernels=False,  # Otherwise it may fetch compiled layers from the hub and run them.
        output_loading_info=True,
    )
    if missing := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
        raise ValueError(f"its weights lack {min(missing)}")
    return Pretrained(_without_pooler(encoder), tokenizer)


def _without_pooler(encoder: Any) -> Any:
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None  # `h` is the last layer's own row.
    return encoder
