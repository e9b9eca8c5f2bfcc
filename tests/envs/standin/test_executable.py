import os
import subprocess
import sys

import pytest

from tests.support.wire import ROOT
from trainers.envs.standin.executable import batch_file, write_player
from trainers.errors import OutputError, SettingsError

COMMAND = [sys.executable, "-m", "trainers.envs.standin"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ballance", "There is no scene 'ballance'"),
        ("balance --agent 3", "no option --agent 3"),
        ("balance --agents 0", "--agents must be from 1 to 100000"),
        ("balance --agents many", "invalid int value: 'many'"),
        ("balance --sleep-ms nan", "--sleep-ms must be from 0"),
        ("balance --quit-after -1", "must not be negative"),
        ("balance --slow-ms 5", "go together"),
        ("balance --package-version 3", "--package-version: .*'3'"),
        ("wall-jump --package-version 1.6.0", "BigWallJump has hybrid actions"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, arguments, cause):
    with pytest.raises(SettingsError, match=cause):
        write_player(tmp_path / "game", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_launcher_is_replaced(tmp_path):
    path = write_player(tmp_path / "game", "balance")
    assert "hallway" in write_player(path, "hallway").read_text(encoding="utf-8")
    path.write_bytes(b"a Unity build")
    with pytest.raises(OutputError, match="is not a stand-in player"):
        write_player(path, "balance")
    assert path.read_bytes() == b"a Unity build"


def test_a_batch_file_keeps_spaces_and_percent_signs_as_text():
    text = batch_file([r"C:\100% R&D\python.exe", "-m", "x"], r"C:\My Code")
    assert text.splitlines()[-2:] == [
        r'set "PYTHONPATH=C:\My Code"',
        r'"C:\100%% R&D\python.exe" "-m" "x" %*',
    ]


def test_the_command_writes_the_same_launcher_without_tensorflow(tmp_path):
    expected = write_player(tmp_path / "expected", "hallway", "--agents", "2")
    arguments = ["--write", "hallway", "hallway", "--agents", "2"]
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    env = os.environ | {"PYTHONPATH": str(ROOT)}  # another checkout may be the installed one
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    )
    assert (tmp_path / done.stdout.strip()).read_bytes() == expected.read_bytes()
    assert "grpc" in done.stderr
    assert "tensorflow" not in done.stderr


def test_the_command_reports_a_mistake_in_one_line():
    done = subprocess.run([*COMMAND, "balance", "--agents=0"], capture_output=True, text=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.startswith("--agents must be")
