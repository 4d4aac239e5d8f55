"""Which device, precision and compiler are chosen, on machines that lack something."""

import pytest
import torch
from emulation import emulated
from runs import metrics
from tiny import IMAGES, train

import sigmaspace as ss
from sigmaspace import devices

CPU, CUDA, MPS = (torch.device(name) for name in ("cpu", "cuda", "mps"))


def test_a_gpu_whose_driver_is_too_old_is_passed_over_or_refused(saved):
    source = saved("edm", table=True)
    with emulated("cuda"), pytest.MonkeyPatch.context() as patches:
        patches.setattr(torch.cuda, "is_available", lambda: False)
        with pytest.warns(ss.Notice, match="driver is too old"):
            assert ss.load(source).device == CPU
        for name in ("cuda", "cuda:0"):
            with pytest.raises(ss.InputError, match=r"driver is too old.*--device cpu"):
                ss.load(source, device=name)


def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_or_refused():
    def failing(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider ...")

    with emulated("cuda"), pytest.MonkeyPatch.context() as patch:
        assert devices.find_device().type == "cuda"
        patch.setattr(torch, "ones", failing)
        with pytest.warns(ss.Notice, match=r"\(CUDA error: no kernel image is available\)"):
            assert devices.find_device() == devices.CPU
        for name in ("cuda", "cuda:0"):
            with pytest.raises(ss.InputError, match=r"no kernel image.*--device cpu"):
                devices.find_device(name)


def test_each_of_a_launchers_processes_tries_only_its_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    tried = []
    with emulated("cuda"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 4)
        patch.setattr(torch, "ones", lambda size, device: tried.append(device))
        assert devices.find_device() == torch.device("cuda")
    assert tried == [torch.device("cuda", 2)]


@pytest.mark.parametrize(("capability", "chosen"), [((6, 1), "float32"), ((7, 5), "float16")])
def test_an_older_gpu_gets_a_precision_that_it_has(capability, chosen, tmp_path):
    with emulated("cuda", capability):
        assert devices.find_precision(None, CUDA, (3, 8, 8)) == chosen
        with pytest.raises(ss.InputError, match=r"compute capability 8\. Pass --precision float16"):
            train(IMAGES, tmp_path, precision="bf16")


@pytest.mark.slow
def test_a_run_that_moved_to_an_older_gpu_resumes_there_again_and_again(tmp_path):
    with emulated("cuda", (8, 0)):
        train(IMAGES, tmp_path, steps=5, precision="bf16")
    with emulated("cuda", (7, 5)):
        for steps in (10, 15):
            ss.train(IMAGES, tmp_path, steps=steps, quiet=True)
            assert metrics(tmp_path)[-1]["step"] == str(steps)


def test_bfloat16_is_refused_on_an_older_mac(saved):
    source = saved("edm", table=True)
    with emulated("mps"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: major <= 13)
        with pytest.raises(ss.InputError, match="macOS 14"):
            ss.load(source).sample(1, precision="bfloat16")


@pytest.mark.parametrize("lacking", [None, "headers", "compiler", "triton", "capability"])
def test_compiling_is_chosen_only_with_all_that_it_needs(lacking, monkeypatch, tmp_path):
    (tmp_path / ("other.h" if lacking == "headers" else "Python.h")).touch()
    with emulated("cuda", (6, 1) if lacking == "capability" else (7, 0)):
        monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
        monkeypatch.setattr("shutil.which", lambda name: None if lacking == "compiler" else name)
        monkeypatch.setattr(devices, "find_spec", lambda name: lacking != "triton")
        assert devices.can_compile(CUDA) == (lacking is None)
        assert devices.can_compile(CPU) == (lacking not in ("headers", "compiler"))
        assert not devices.can_compile(MPS)


def test_a_size_is_held_against_the_memory_of_its_own_device():
    with emulated("cuda"):
        devices.require_memory(2**33, CUDA, "A batch", "Lower --batch.")
        with pytest.raises(ss.InputError, match=r"at least 9\.0 GB of memory, and the GPU has 8\.6 GB\. Lower --batch"):
            devices.require_memory(9e9, CUDA, "A batch", "Lower --batch.")
    with pytest.raises(ss.InputError, match="this machine has"):
        devices.require_memory(10**400, CPU, "A batch", "Lower --batch.")
