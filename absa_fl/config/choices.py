"""The values and limits of settings that stored files and messages repeat."""

from typing import Annotated, Literal

from pydantic import Field

Pooling = Literal["sentence", "aspect"]
Memory = Literal["pretrained", "random", "off"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["fp32", "bf16", "fp64"]
# int8 is for frozen weights alone, and so for split mode with adapters.
SplitPrecision = Literal[Precision, "int8"]
MaxLength = Annotated[int, Field(ge=8, le=8192)]  # The most tokens in an example.
UpdateBits = Literal[3, 4, 5, 6, 7, 8, 12, 16, 32]
Revision = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]  # A commit on the model hub.

MAX_SECURE_NODES = 100
MAX_RANK = 256
UNROUNDED = 32  # The `update-bits` at which updates and weights travel as they are.
MAX_PROXIMAL_MU = 1  # FedProx's paper goes no higher. Far above it, a node's data would not count.
MAX_FOLDS = 20
