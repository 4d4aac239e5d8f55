import pytest
import torch
from emulation import emulated

import sigmaspace as ss
from sigmaspace import devices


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
