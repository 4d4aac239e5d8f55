"""What each of three processes runs for `test_data_parallel.py`. They leave their results in the current folder."""

import gc
import hashlib
import json
import os
import threading
import warnings
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tiny
import torch
from emulation import emulated
from launching import monitor_briefly, wait_until
from PIL import Image
from runs import stopping_at
from tiny import IMAGES, LABELS, TABLE
from torch import distributed, nn

import sigmaspace as ss
from sigmaspace import cluster
from sigmaspace.networks import MLP, UNet
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.store import tensorfile
from sigmaspace.training import previews, validation
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.trainer import Trainer

RANK = int(os.environ.get("RANK", 0))
#: The shares of this batch have 2, 3 and 3 examples.
BRIEF = {"steps": 4, "batch": 8, "lr": 0.02, "preconditioning": "edm", "holdout": 0, "snapshots": 0}
BRIEF |= {"device": "cpu", "precision": "float32", "quiet": True}
COMPILE = torch.compile
#: What this rank has to tell the tests.
SEEN = {}


class Branching(nn.Module):
    """One layer is never used, and another only by some micro-batches, on some ranks."""

    def __init__(self, norm=nn.Identity):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.always, self.seldom, self.never = (nn.Linear(3, 3) for _ in range(3))
        self.norm = norm(3)

    def forward(self, x, c_noise):
        noisy = (c_noise > 0)[:, None]
        return self.always(self.norm(x)) + (noisy * self.seldom(x) if noisy.any() else 0)


def partly_frozen():
    network = Branching()
    network.seldom.weight.data[0, 0] = -0.0  # which a sum over the ranks would make positive
    network.seldom.requires_grad_(False)
    return network


#: Each gives its data and options.
DESIGNS = {
    "micro-batches": lambda: (
        IMAGES,
        {"net": tiny.UNET, "labels": LABELS, "micro_batch": 2, "holdout": 0.25, "preconditioning": None},
    ),
    "learned schedule": lambda: (TABLE, {"recipe": "vdm", "preconditioning": None}),
    "learned weight": lambda: (TABLE, {"weight": "learned"}),
    "unused parameters": lambda: (TABLE, {"net": Branching(), "micro_batch": 1}),
    "table": lambda: ("table.csv", {"net": "table:width=32,blocks=1", "holdout": 0.25, "preconditioning": None}),
    "distilled": lambda: (TABLE, {"init": "teacher", "objective": "distillation", "preconditioning": None}),
    "latents and captions": lambda: (
        np.tile(IMAGES[..., None], 3),
        {"autoencoder": "vae", "text_encoder": "t5", "condition": {"text": LABELS}, "net": tiny.UNET, "holdout": 0.25},
    ),
    "frozen weights": lambda: (TABLE, {"net": partly_frozen()}),
    "skipped step": lambda: (TABLE, {}),
    "compiled": lambda: (TABLE, {"compile": True, "activation_checkpointing": True}),
    "graphed": lambda: (TABLE, {"device": "cuda", "steps": 6}),
}
#: The result of these depends on how a batch is divided, by more than rounding in float32.
UNEVEN_DESIGNS = {
    "float16": lambda: (TABLE, {"precision": "float16"}),
    "batch norm": lambda: (TABLE, {"net": Branching(nn.BatchNorm1d), "holdout": 0.25}),
    "magnitude-preserving": lambda: (
        IMAGES,
        {
            "net": "unet:width=8,multipliers=[1],magnitude_preserving=true,dropout=0.2",
            "micro_batch": 1,
            "activation_checkpointing": True,
        },
    ),
}


def train(design, out):
    data, options = (DESIGNS | UNEVEN_DESIGNS)[design]()
    special = {"skipped step": spoiling_one_example, "compiled": compiling, "graphed": on_a_gpu}
    with special.get(design, nullcontext)(), mock.patch.object(validation, "MAX_VALIDATED", 32):
        usual = {"net": tiny.MLP} if "init" not in options else {}
        return ss.train(data, out, **BRIEF | usual | options)


def blank_previews():
    return mock.patch.object(previews.Previewer, "preview", lambda *_: Image.new("L", (1, 1)))


def spoiling_one_example():
    step = Trainer.step

    def spoilt(trainer, batch, progress):
        if trainer.steps == 2 and trainer.share[-1] == 7:
            batch = batch._replace(y=torch.cat([batch.y[:-1], batch.y[-1:] * torch.nan]))
        step(trainer, batch, progress)

    return mock.patch.object(Trainer, "step", spoilt)


def compiling():
    """The compiler fails on one rank only, and not until the backward pass."""
    from torch._dynamo.backends.common import aot_autograd

    def backward(graph, inputs):
        if RANK == 1:
            raise OSError("There is no compiler.")
        return graph.forward

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=lambda graph, inputs: graph.forward, bw_compiler=backward)
    return mock.patch("torch.compile", lambda function, **options: COMPILE(function, backend=backend, **options))


def on_a_gpu():
    """Each rank has an emulated GPU of its own."""
    stack = ExitStack()
    counts = stack.enter_context(emulated("cuda"))
    stack.enter_context(mock.patch("torch.cuda.set_device"))
    stack.enter_context(mock.patch.dict(os.environ, LOCAL_RANK="0"))
    stack.callback(lambda: SEEN.setdefault("replays", counts["replays"]))
    return stack


def watch_the_backward_pass():
    """The buckets that were sent, and summed, when the first layer's gradient had yet to be computed."""
    network, sent, found = UNet((1, 6, 6), width=64), [], []
    made = nn.parallel.DistributedDataParallel.__init__

    def send(group, bucket):
        sent.append(distributed.all_reduce(bucket.buffer().div_(3), group=group, async_op=True))
        return sent[-1].get_future().then(lambda summed: summed.value()[0])

    def watched(ddp, *arguments, **options):
        made(ddp, *arguments, **options)
        ddp.register_comm_hook(ddp.process_group, send)

    def look(gradient):
        found.append(sum(work.wait() for work in sent))

    def hook(stem, inputs, output):
        if stem.training and output.requires_grad:
            output.register_hook(look)

    network.stem.register_forward_hook(hook)
    with mock.patch.object(nn.parallel.DistributedDataParallel, "__init__", watched):
        tiny.train(IMAGES, "watched", **BRIEF | {"net": network, "steps": 1, "micro_batch": 2, "weight": "learned"})
    return {"summed": found, "sent": len(sent)}


def count_validated_examples():
    network, counts = Branching(), []
    network.register_forward_hook(lambda part, inputs, _: counts.append(len(inputs[0])) if not part.training else None)
    with blank_previews(), mock.patch.object(validation, "MAX_VALIDATED", 2048):
        tiny.train(TABLE, "counted", **BRIEF | {"net": network, "steps": 1, "holdout": 0.25})
    return counts[-2:]


def previewed_seeds():
    make, made = SamplingJob.make, []

    def watched(job, rows, *rest, **options):
        made.extend(job.seeds.numbers[rows])
        return make(job, rows, *rest, **options)

    with mock.patch.object(SamplingJob, "make", watched):
        tiny.train(IMAGES, "previewed", **BRIEF | {"steps": 1})
    return made


def train_past_a_slow_disk():
    """Rank zero cannot write its preview until the last step has been taken."""
    save, step, last_step = RunFolder.save_preview, Trainer.step, threading.Event()

    def slow(*arguments):
        assert last_step.wait(120)
        save(*arguments)

    def watched(trainer, *arguments):
        step(trainer, *arguments)
        if trainer.steps == 2:
            last_step.set()

    with (
        mock.patch.object(RunFolder, "save_preview", slow),
        mock.patch.object(Trainer, "step", watched),
        mock.patch.multiple("sigmaspace.training.loop", VALIDATION_SECONDS=-1e9, is_decaying=lambda done: False),
    ):
        tiny.train(IMAGES, "slow", **BRIEF | {"steps": 2, "save_every": 9})


def bytes_for_a_parameter(optimizer):
    """All that is held between two micro-batches, if a snapshot, a checkpoint and a model are still unwritten."""
    network, unwritten, buckets, found = MLP((3,), width=512, blocks=1), [], [], []

    def held():
        gc.collect()
        tensors = [one for one in gc.get_objects() if type(one) in (torch.Tensor, nn.Parameter)]
        tensors += [one.grad for one in network.parameters() if one.grad is not None]
        return sum(storage.nbytes() for storage in {one.untyped_storage() for one in tensors})

    def after_a_step(figures):
        buckets.extend(one.grad for one in network.parameters())

    def before_a_pass(network, inputs):
        if network.training and buckets:
            wait_until(lambda: len(unwritten) == 3)
            found.append(held())

    network.register_forward_pre_hook(before_a_pass)
    options = {"net": network, "optimizer": optimizer, "steps": 2, "micro_batch": 1, "snapshots": 2, "save_every": 1}
    before, size = held(), sum(one.numel() for one in network.parameters())
    with (
        mock.patch.object(tensorfile, "write", lambda path, kind, content, tensors: unwritten.append(tensors)),
        mock.patch("sigmaspace.training.loop.LOG_STEPS", 1),
    ):
        ss.train(TABLE, f"held by {optimizer}", callback=after_a_step, **BRIEF | options)
    return 4 + (max(found, default=0) - before) / size  # the weights were there before


def failure_on_one_rank():
    def fail(figures):
        raise ZeroDivisionError

    with (
        pytest.raises((ZeroDivisionError, ss.InputError)) as raised,
        mock.patch("sigmaspace.training.loop.LOG_STEPS", 1),
    ):
        tiny.train(TABLE, "failed", callback=fail, **BRIEF)
    return repr(raised.value)


def refusal_on_one_rank():
    def work(share):
        if RANK == 2:
            raise ss.InputError("It is not finite.")
        return torch.ones(len(share))

    cluster.join(torch.device("cpu"))
    with pytest.raises(ss.InputError, match="not finite"):
        cluster.in_shares(4, work)
    found = cluster.in_shares(2, lambda share: torch.tensor(share) + 2**60).tolist()
    cluster.leave()
    return found


def work():
    warnings.simplefilter("ignore", ss.Notice)
    warnings.filterwarnings("ignore", "Your compiler for AOTAutograd")
    monitor_briefly()
    distributed.init_process_group("gloo")
    for design in DESIGNS | UNEVEN_DESIGNS:
        weights = train(design, f"{design}/whole").state_dict()
        SEEN[design] = digest(weights)
        with stopping_at(2):
            train(design, f"{design}/broken")
        with blank_previews():
            train(design, f"{design}/broken")
    tiny.train(IMAGES, "minutes", **BRIEF | {"steps": None, "batch": None, "minutes": 1e-4})
    train_past_a_slow_disk()
    SEEN.update(watch_the_backward_pass(), validated=count_validated_examples(), previewed=previewed_seeds())
    SEEN.update(failure=failure_on_one_rank(), shared=refusal_on_one_rank())
    with blank_previews():
        SEEN.update({optimizer: bytes_for_a_parameter(optimizer) for optimizer in ("muon", "adam")})
    Path(f"{RANK}.json").write_text(json.dumps(SEEN))
    distributed.destroy_process_group()


def digest(weights):
    return hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in weights.values())).hexdigest()


if __name__ == "__main__":
    work()
