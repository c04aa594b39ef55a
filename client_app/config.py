"""What a data owner has set on their own machine, as Flower's node config carries it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flwr.app import UserConfig

from absa_fl.data.options import ReadOptions, read_options
from absa_fl.errors import AbsaError

MODES = ("split",)


def is_simulated(config: UserConfig) -> bool:
    return "partition-id" in config and "data" not in config


@dataclass(frozen=True)
class NodeConfig:
    data: Path
    options: ReadOptions
    out: Path | None  # Where the finished model goes, if the owner wants it.

    @classmethod
    def read(cls, config: UserConfig) -> Self:
        if "data" not in config or str(config.get("mode")).lower() not in MODES:
            raise AbsaError('The node config needs data="PATH", and mode="split" as your consent.')
        options = read_options(**{name: config.get(name) for name in ReadOptions.model_fields})
        out = Path(str(config["out"])).expanduser().absolute() if "out" in config else None
        return cls(Path(str(config["data"])).expanduser(), options, out)
