import shutil
from pathlib import Path

import pytest

from tests.release.make_v2 import INPUTS, V1


@pytest.fixture(autouse=True)
def stored(request, tmp_path, monkeypatch, own_state):
    """A copy of the fixtures of the test module's `RELEASE`, as the working folder."""
    folder = shutil.copytree(request.module.RELEASE, tmp_path / "stored")
    for name in (name for name in INPUTS if not (folder / name).exists()):
        (shutil.copytree if Path(V1, name).is_dir() else shutil.copyfile)(V1 / name, folder / name)
    for file in (*folder.glob("*/settings.toml"), *folder.glob("*/.absa-fl-mlflow.json")):
        file.write_text(file.read_text().replace("/srv/absa-fl-fixtures", str(folder)))
    monkeypatch.chdir(folder)
    return folder
