"""Compiling ahead, and where updates run."""

import os
import sys
import threading
from types import SimpleNamespace

import pytest

from trainers.training.builder import TrainerBuilder


def test_no_update_waits_for_another_behaviors_compiling():
    builder, release, compiled = TrainerBuilder(), threading.Event(), []

    def behavior(name, wait):
        def compile_update():
            release.wait(wait)
            compiled.append(name)

        return builder.compile(SimpleNamespace(compile=compile_update))

    first, slow, queued = behavior("first", 0), behavior("slow", 30), behavior("queued", 0)
    first()
    queued()
    release.set()
    slow()
    builder.close()
    assert compiled == ["first", "queued", "slow"]


@pytest.mark.skipif(sys.platform == "win32", reason="its nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("status", "seen", "device", "named"),
    [(0, 0, None, True), (0, 1, None, False), (0, 0, "cpu", False), (9, 0, None, False)],
)
def test_the_gpu_extra_is_named_if_tensorflow_misses_a_gpu(
    tmp_path, monkeypatch, caplog, status, seen, device, named
):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho 'GPU 0: NVIDIA RTX 4070 (UUID: GPU-1)'\nexit {status}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("trainers.algorithms.build.count_gpus", lambda: seen)
    builder = TrainerBuilder(device)
    builder.load().result()
    builder.close()
    assert ("NVIDIA RTX 4070," in caplog.text and '".[gpu]"' in caplog.text) == named
