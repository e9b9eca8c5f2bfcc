import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.wire import ROOT, free_port
from trainers import api
from trainers.envs.standin.executable import write_player
from trainers.networks import xla_cache

# Once the cache has been read, a file takes its place, so that every write fails.
UNWRITABLE = """
import trainers.algorithms.build
from trainers.cli.main import main
from trainers.networks.xla_cache import cache_folder, load_entries
load_entries()
cache_folder().rmdir()  # which is empty only if the damaged entry has been deleted
cache_folder().write_text("in the way")
main()
"""


@pytest.mark.usefixtures("without_extras")
def test_a_launch_uses_the_compiled_update_and_survives_a_damaged_or_unwritable_one(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    cache = tmp_path / "my caché"
    config = "default_settings: {max_steps: 100, network_settings: {hidden_units: 8}}"
    (tmp_path / "config.yaml").write_text(config)
    write_player(tmp_path / "Game", "balance")

    def launch(name, *program):
        words = (
            "config.yaml",
            "--env=Game",
            f"--base-port={free_port()}",
            "--seed=1",
            f"--run-id={name}",
        )
        env = {xla_cache.VARIABLE: str(cache), "TF_XLA_FLAGS": ""}
        env["TF_CPP_VMODULE"], env["TF_CPP_MIN_LOG_LEVEL"] = "device_executable_persistor=1", "0"
        command = [sys.executable, *(program or [ROOT / "learn.py"]), *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | env, check=True, capture_output=True
        )
        arrays = api.load_run(tmp_path / "results" / name).checkpoint().brains["Balance"].arrays
        return b"Loading cached entry" in done.stderr, arrays

    loaded, first = launch("first")
    (entry,) = cache.glob("xla/*")
    written = entry.stat().st_mtime_ns
    assert not loaded
    loaded, second = launch("second")
    assert loaded and entry.stat().st_mtime_ns == written
    entry.write_bytes(entry.read_bytes()[:1000])
    loaded, third = launch("third", "-c", UNWRITABLE)
    assert not loaded
    np.testing.assert_equal([second, third], [first] * 2)


def test_the_cache_keeps_its_newest_sound_entries_and_all_that_is_not_its_own(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(xla_cache, "MAX_BYTES", 130)
    new, damaged, older, oldest = (f"0123456789ab__{n}__7__XLA_CPU_JIT.pb" for n in range(4))
    others = ["model.pb", "model.sha256", "notes.txt"]
    for age, name in enumerate([new, damaged, older, oldest, *others]):
        xla_cache.write_entry(tmp_path / name, bytes(10))
        if name == damaged:
            (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-1])
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    assert dict(xla_cache.sound_entries(tmp_path)) == {new: bytes(10), older: bytes(10)}
    assert sorted(file.name for file in tmp_path.iterdir()) == [new, older, *others]
