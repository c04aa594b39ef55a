"""The trial of a device, what follows from its failure, and `absa-fl doctor`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.model import hardware
from absa_fl.model.encoder import load_config
from absa_fl.model.memory import TopicMemory
from absa_fl.training import self_check
from absa_fl.training.cuda_trainer import CudaTrainer
from tests.support.models import CPU
from tests.support.runs import json_of, metrics, simulate
from tests.support.tiny import save_encoder


@pytest.fixture
def gpu(monkeypatch):
    """This process believes in a GPU. A child process finds none."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for module in ("absa_fl.training.self_check", "server_app.initial_model"):
        monkeypatch.setattr(f"{module}.choose_device", lambda wanted: torch.device("cuda"))
    self_check._first_that_passes.cache_clear()
    yield
    self_check._first_that_passes.cache_clear()


@pytest.mark.parametrize("kind", ["bert", "roberta", "deberta-v2", "modernbert", "distilbert"])
def test_a_sound_device_passes(kind, tmp_path):
    config = load_config(str(save_encoder(tmp_path, kind)))
    self_check.run_trial(
        self_check.trial_of(config, CPU, "bf16", graphs=kind in ("bert", "roberta"))
    )


@pytest.mark.parametrize("fault", ["learns nothing", "repeats a batch"])
def test_a_device_that_computes_something_else_fails(fault, encoder, monkeypatch):
    learn = CudaTrainer.train
    if fault == "learns nothing":
        monkeypatch.setattr(CudaTrainer, "_update", lambda *_: None)
    else:
        monkeypatch.setattr(CudaTrainer, "train", lambda self, each: learn(self, each[:1] * 5))
    with pytest.raises(ArithmeticError, match="differ from the CPU's"):
        self_check.run_trial(
            self_check.trial_of(load_config(str(encoder)), CPU, "fp32", graphs=True)
        )


@pytest.mark.slow
def test_a_failed_gpu_leads_to_the_cpu_or_stops_the_run(gpu, exact, tmp_path, capsys, monkeypatch):
    faults, fault_in = [], self_check.fault_in

    def first_fault(trial):  # Every child would fail alike, and each takes seconds to start.
        faults.append(faults[0] if faults else fault_in(trial))
        return faults[0]

    monkeypatch.setattr(self_check, "fault_in", first_fault)
    given = exact | {"precision": "fp32", "max_steps": 1}
    run = simulate(given, device="auto", out=tmp_path / "auto")
    said = capsys.readouterr().out
    assert said.index("CUDA graphs failed their check") < said.index("cuda device failed its check")
    assert said.count("Checking the cuda device") == 1
    assert metrics(run)["training"]["device"] == "cpu"
    with pytest.raises(AbsaError, match=r"failed its check \(\w+Error: .*--device cpu"):
        simulate(given, device="cuda", window=1, out=tmp_path / "named")
    assert not (tmp_path / "named").exists()


def test_failed_graphs_leave_plain_steps_on_the_gpu(gpu, encoder, monkeypatch):
    monkeypatch.setattr(self_check, "fault_in", lambda one: "no capture" if one.graphs else None)
    checked = self_check.checked_device("cuda", load_config(str(encoder)), "auto", graphs=True)
    assert (checked.device.type, checked.graphs) == ("cuda", False)


@pytest.mark.slow
def test_doctor_reports_versions_the_device_and_its_check(encoder):
    report = json_of("doctor", "--encoder", encoder, "--device", "cpu")
    assert report["versions"]["absa-fl"] == absa_fl.__version__
    assert report["versions"]["torch"] == torch.__version__
    assert (report["device"]["type"], report["checks"]) == ("cpu", {"plain steps": "passed"})


def test_the_memory_has_no_product_that_torch_gives_to_triton():
    inner_sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is torch.ops.aten.bmm.default:
                inner_sizes.append(arguments[0].shape[2])
            return function(*arguments, **options or {})

    memory, h = TopicMemory(torch.randn(9, 4), 8), torch.randn(2, 8, requires_grad=True)
    with Watch():
        memory(h, torch.ones(2, 3).long(), torch.ones(2, 3).bool()).sum().backward()
        torch.ones(1, 2, 5).bmm(torch.ones(1, 5, 2))
    assert inner_sizes == [5]


def test_triton_and_cudnn_attention_are_switched_off(monkeypatch):
    class Native:
        available_dsls = ("triton",)
        triton = type("Language", (), {"enabled": True})

    monkeypatch.setattr(torch.backends, "python_native", Native, raising=False)
    torch.backends.cuda.enable_cudnn_sdp(True)
    hardware.avoid_fragile_kernels()
    assert (Native.triton.enabled, torch.backends.cuda.cudnn_sdp_enabled()) == (False, False)
