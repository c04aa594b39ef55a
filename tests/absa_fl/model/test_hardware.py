import pytest
import torch
from transformers import BertConfig

from absa_fl.errors import AbsaError
from absa_fl.model import hardware


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_taken(cuda, mps, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.choose_device("auto").type == chosen


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(AbsaError, match=r"no cuda device.*--device auto"):
        hardware.choose_device("cuda")


@pytest.mark.parametrize(("bf16_time", "chosen"), [(0.25, "bf16"), (0.9, "fp32"), (6.5, "fp32")])
def test_a_cpu_takes_bf16_only_when_it_clearly_wins(bf16_time, chosen, monkeypatch):
    monkeypatch.setattr(hardware, "_seconds", lambda fp32, bf16: [1.0, bf16_time])
    assert hardware.choose_precision(torch.device("cpu"), BertConfig()) == chosen
