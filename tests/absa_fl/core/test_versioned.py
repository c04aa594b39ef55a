import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import BaseModel

from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import TensorFormat, read_json


class Names(BaseModel):
    names: list[str]


def migrate(stored, version):
    stored["names"] = [stored.pop("name"), f"from version {version}"]


def test_only_an_earlier_json_file_is_migrated(tmp_path):
    def read(**stored):
        (tmp_path / "file").write_text(json.dumps(stored))
        return read_json(tmp_path / "file", 2, Names, "Restore it.", migrate).names

    assert read(version=1, name="north") == ["north", "from version 1"]
    assert read(version=2, names=["north"]) == ["north"]
    with pytest.raises(AbsaError, match=r"is damaged .*Restore it"):
        read(version=1)
    with pytest.raises(AbsaError, match="version 3"):
        read(version=3, names=[])


def test_only_an_earlier_tensor_file_is_migrated(tmp_path):
    newest, file = TensorFormat("list", 2, "Restore it.", migrate), tmp_path / "file"
    replace(newest, version=1).write(file, {"name": "north"}, {"weights": np.ones(2)})
    for _ in range(2):  # The second time, it is in the newest version.
        fields, arrays = newest.read(file)
        assert (fields, arrays["weights"].sum()) == ({"names": ["north", "from version 1"]}, 2)
        newest.write(file, fields, arrays)
