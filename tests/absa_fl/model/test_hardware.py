from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import BertConfig

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.model import hardware
from absa_fl.model.backends.base import RowBackend, out_of_memory_advice
from absa_fl.runs.printing import printing_events
from tests.support.models import on_torch
from tests.support.runs import simulate


@pytest.fixture
def gpu(monkeypatch):
    def gpu(capability=(9, 0), built=("sm_75", "sm_80", "sm_90", "sm_120", "compute_120")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")

    return gpu


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_a_gpu_with_kernels_is_taken(capability, gpu):
    gpu(capability)
    assert hardware.choose_device("auto").type == "cuda"


def test_a_gpu_without_kernels_names_the_build(gpu, capsys):
    gpu((7, 0))
    with printing_events():
        assert hardware.choose_device("auto").type == "cpu"
    assert "no kernels for the Tesla V100" in capsys.readouterr().out
    with pytest.raises(AbsaError, match="cu126"):
        hardware.choose_device("cuda")


def test_mps_has_to_be_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [hardware.choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]


def test_int8_takes_the_cpu(gpu, reference):
    gpu()
    assert absa_fl.load(reference, precision="int8").predict("Hot soup.", "soup")[0]["polarity"]


def limit_memory(monkeypatch, most):
    encode = RowBackend.encode

    def limited(self, encoder, inputs, device):
        if len(inputs) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return encode(self, encoder, inputs, device)

    monkeypatch.setattr(RowBackend, "encode", limited)


def test_prediction_halves_a_batch_that_does_not_fit(reference, monkeypatch, examples):
    def shares():
        results = model.predict([(one.text, one.aspect) for one in examples[:30]])
        return [one["probabilities"]["positive"] for one in results]

    model = on_torch(reference)
    expected = shares()
    limit_memory(monkeypatch, 3)
    assert shares() == pytest.approx(expected, abs=1e-5)
    limit_memory(monkeypatch, 0)
    with pytest.raises(AbsaError, match=r"out of memory.*--device"):
        shares()


@pytest.mark.parametrize("mode", ["exact", "secure"])
def test_training_names_the_flags_that_save_memory(mode, request, monkeypatch, tmp_path):
    limit_memory(monkeypatch, 3)
    with pytest.raises(AbsaError, match=r"out of memory.*--batch-size"):
        simulate(request.getfixturevalue(mode), out=tmp_path)


def test_the_cpus_own_wording_counts_as_out_of_memory():
    """On a thread of its own: glibc moves a thread to another arena when an allocation fails."""
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(torch.empty, 2**60, dtype=torch.uint8)
    with pytest.raises(AbsaError, match="out of memory"), out_of_memory_advice(""):
        attempt.result()


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(AbsaError, match=r"no cuda device.*--device auto"):
        hardware.choose_device("cuda")


@pytest.mark.parametrize(("bf16_time", "chosen"), [(0.25, "bf16"), (0.9, "fp32"), (6.5, "fp32")])
def test_a_cpu_takes_bf16_only_when_it_clearly_wins(bf16_time, chosen, monkeypatch):
    monkeypatch.setattr(hardware, "_seconds", lambda fp32, bf16: [1.0, bf16_time])
    assert hardware.choose_precision(torch.device("cpu"), BertConfig()) == chosen


@pytest.mark.parametrize(
    ("bf16_time", "int8_time", "chosen"),
    [
        (0.5, 0.49, "int8"),
        (0.5, 0.51, "bf16"),
        (6, 0.66, "int8"),
        (6, 0.67, "fp32"),
        (0.66, 9, "bf16"),
        (0.67, 9, "fp32"),
    ],
)
def test_adapters_take_the_fastest_precision_if_it_is_1_5_times_as_fast_as_fp32(
    bf16_time, int8_time, chosen, monkeypatch
):
    times = [1.0, bf16_time, int8_time]
    monkeypatch.setattr(hardware, "_seconds", lambda *trials: times[: len(trials)])
    assert hardware.choose_adapter_precision(torch.device("cpu"), BertConfig()) == chosen
