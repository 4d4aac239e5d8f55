"""Noticing that a process is gone, even if its machine fell silent and closed no connection."""

import os
import sys
import threading
from datetime import timedelta

import torch
from torch import distributed

BEAT_SECONDS = 1.0
#: A process that has not answered for this long is lost. A busy one still answers, from a thread.
SILENT_SECONDS = 120.0
#: How long the main thread then has to meet the error, and to raise it in the usual way.
GRACE_SECONDS = 30.0
LOST = (
    "Another process of this job has failed, or its machine cannot be reached. What was saved is sound. "
    "Start the same command on every machine to go on from there."
)


class Heartbeat:
    """A thread on each rank, which meets the others' in a group of their own.

    Nothing can interrupt a thread that waits in a collective or for a GPU, so a process that is still there after the
    grace period is ended, as NCCL's own watchdog would end it. That also frees its locks.
    """

    def __init__(self) -> None:
        self.group = distributed.new_group(backend="gloo", timeout=timedelta(seconds=SILENT_SECONDS))
        self.leaving = threading.Event()
        self.has_failed = False
        self.has_any_failed = False
        self.thread = threading.Thread(target=self._watch, name="heartbeat", daemon=True)
        self.thread.start()

    def stop(self, has_failed: bool) -> None:
        """End the beats on every rank. The others do not wait for ever for one that `has_failed`."""
        self.has_failed = has_failed
        self.leaving.set()
        self.thread.join()
        self.has_any_failed |= has_failed
        if distributed.is_initialized():
            distributed.destroy_process_group(self.group)
        del self.group  # its threads must end before their work is freed

    def _watch(self) -> None:
        try:
            self.has_any_failed = self._beat_until_one_leaves()
        except RuntimeError:
            self.has_any_failed = True
        if self.has_any_failed and not self.leaving.wait(GRACE_SECONDS):
            print(f"Error: {LOST}", file=sys.stderr, flush=True)
            os._exit(1)

    def _beat_until_one_leaves(self) -> bool:
        """Return whether any rank has failed."""
        while True:
            is_leaving = self.leaving.wait(BEAT_SECONDS)
            counts = torch.tensor([is_leaving, self.has_failed], dtype=torch.int64)
            self.work = distributed.all_reduce(counts, group=self.group, async_op=True)
            self.work.wait()
            leaving, failed = counts.tolist()
            if leaving or failed:
                return bool(failed)
