from functools import cache

import pytest

from tests.support.tiny import sample_examples, save_encoder


@pytest.fixture(scope="session")
def examples():
    return sample_examples()


@pytest.fixture(scope="session")
def encoder_of(tmp_path_factory):
    """Returns the folder of a tiny encoder of some architecture, which is saved only once."""
    return cache(lambda kind: save_encoder(tmp_path_factory.mktemp("encoder") / kind, kind))
