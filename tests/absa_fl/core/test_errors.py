import pytest

import absa_fl
from absa_fl import AbsaError


def test_python_gets_one_class_of_error(tmp_path):
    with pytest.raises(AbsaError, match=r"missing\.toml: No such file"):
        absa_fl.train(config=tmp_path / "missing.toml")
    with pytest.raises(FileNotFoundError):  # As programs for the first release catch it.
        absa_fl.train(config=tmp_path / "missing.toml")
