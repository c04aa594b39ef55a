"""Loads a Hugging Face encoder and its tokenizer, from the hub or a folder."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers.processors import BertProcessing
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from absa_fl import terminal
from absa_fl.errors import AbsaError, first_line
from absa_fl.model.manifest import ENCODER, MANIFEST, model_folder

# Microsoft publishes these in torch's format alone. Any other name may have come from a server.
_WITHOUT_SAFETENSORS = re.compile(r"microsoft/m?deberta-(v[23]-)?(x*small|base|x*large)")


def load_encoder(name: str, dropout: float = 0) -> tuple[PreTrainedModel, Any]:
    transformers.logging.set_verbosity_error()
    if Path(name).is_dir() or not terminal.console.is_interactive:
        transformers.logging.disable_progress_bar()
    if (model := model_folder(Path(name))).joinpath(MANIFEST).is_file():
        name = str(model / ENCODER)  # A trained model's folder stands for its encoder.
    try:
        return _load(name, dropout)
    except Exception as error:  # The hub, tokenizers and safetensors share no base class.
        raise AbsaError(
            f"Cannot load the encoder {name}: {first_line(error)}. Give --encoder a folder, or a "
            "model on the Hugging Face hub such as google-bert/bert-base-uncased, with a tokenizer "
            "and safetensors weights. A model's first use needs a connection to the hub."
        ) from error


def length_limit(encoder: PreTrainedModel, wanted: int) -> int:
    """RoBERTa's first two positions are reserved."""
    return min(wanted, getattr(encoder.config, "max_position_embeddings", wanted + 2) - 2)


def _load(name: str, dropout: float) -> tuple[PreTrainedModel, Any]:
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise ValueError("there is no such folder")
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES or config.is_encoder_decoder:
        raise ValueError(f"{config.model_type} is not a BERT-like encoder")
    for key, value in config.to_dict().items():
        if "dropout" in key and isinstance(value, int | float):
            setattr(config, key, float(dropout))

    tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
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

    encoder, loading = AutoModel.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=None if _WITHOUT_SAFETENSORS.fullmatch(name) else True,
        weights_only=True,
        trust_remote_code=False,
        use_kernels=False,  # Otherwise it may fetch compiled layers from the hub and run them.
        output_loading_info=True,
    )
    if missing := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
        raise ValueError(f"its weights lack {min(missing)}")
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None  # `h` is the last layer's own row.
    return encoder, tokenizer
