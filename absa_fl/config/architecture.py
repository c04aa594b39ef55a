"""The encoders that a node builds on a server's word: known architectures, of bounded sizes.

A Hugging Face config can name code, and kernels on the hub. So none travels, but only these values.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

_Width = Annotated[int, Field(ge=1, le=1024)]
_InnerWidth = Annotated[int, Field(ge=1, le=4096)]
_Layers = Annotated[int, Field(ge=1, le=24)]
_Heads = Annotated[int, Field(ge=1, le=16)]
_Distance = Annotated[int, Field(ge=-1, le=1024)]
_Activation = Literal["gelu", "gelu_new", "relu", "silu", "tanh"]


class Architecture(BaseModel):
    """The keys of a Hugging Face config that decide what an encoder computes.

    The sizes go up to those of XLM-RoBERTa-large.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model_type: Literal["bert", "roberta", "xlm-roberta", "distilbert", "deberta", "deberta-v2"]
    vocab_size: int = Field(ge=1, le=2**19)
    max_position_embeddings: int = Field(ge=18, le=1026)
    pad_token_id: int = Field(ge=0)
    type_vocab_size: Annotated[int, Field(ge=0, le=16)] | None = None
    is_decoder: Literal[False] | None = None
    hidden_size: _Width | None = None
    intermediate_size: _InnerWidth | None = None
    num_hidden_layers: _Layers | None = None
    num_attention_heads: _Heads | None = None
    hidden_act: _Activation | None = None
    layer_norm_eps: Annotated[float, Field(gt=0, lt=1)] | None = None

    # DistilBERT's names for some of those.
    dim: _Width | None = None
    hidden_dim: _InnerWidth | None = None
    n_layers: _Layers | None = None
    n_heads: _Heads | None = None
    activation: _Activation | None = None

    # DeBERTa's own. Its rarer variants are ruled out.
    relative_attention: bool | None = None
    position_biased_input: bool | None = None
    share_att_key: bool | None = None
    max_relative_positions: _Distance | None = None
    position_buckets: _Distance | None = None
    pos_att_type: Annotated[list[Literal["c2p", "p2c"]], Field(max_length=2)] | None = None
    norm_rel_ebd: Literal["none", "layer_norm"] | None = None
    talking_head: Literal[False] | None = None
    conv_kernel_size: Literal[0] | None = None

    @model_validator(mode="after")
    def _has_every_position(self) -> Self:
        if "roberta" in self.model_type and self.pad_token_id > 1:
            raise ValueError("RoBERTa counts positions from this, so only long texts would fail.")
        return self

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self | None:
        """Describe an encoder by its config, or return None if it is of no known kind."""
        try:
            return cls(**{key: config[key] for key in config.keys() & cls.model_fields.keys()})
        except ValidationError:
            return None
