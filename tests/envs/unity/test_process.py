import sys
from pathlib import Path

import psutil
import pytest

from tests.support.driving import wait_until
from tests.support.scripted_player import journal, write_scripted_player
from trainers.envs.unity.environment import RestartBudget
from trainers.envs.unity.process import PlayerProcess, describe_exit, find_executable
from trainers.errors import GameError
from trainers.settings.run import EnvSettings


@pytest.mark.parametrize(
    ("platform", "given", "files"),
    [
        ("linux", "Game", ["Game.x86_64", "Game.x86", "Game"]),
        ("linux", "Game.exe", ["Game.x86"]),
        ("linux", "My Game [v1.2]", ["My Game [v1.2].x86_64"]),
        ("linux", "Game", ["Game"]),
        ("darwin", "Game.app", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/A"]),
        ("darwin", "Game", ["Game.app/Contents/MacOS/Product Name"]),
        ("darwin", "Game", ["Game"]),
        ("win32", "Game", ["Game.exe"]),
        ("win32", "Build", ["Build/Zoo.exe", "Build/UnityCrashHandler64.exe"]),
        ("win32", "Game.cmd", ["Game.cmd"]),
    ],
)
def test_finds_the_executable(tmp_path, platform, given, files):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch(0o755)
    assert find_executable(tmp_path / given, platform) == tmp_path / files[0]


@pytest.mark.parametrize("name", ["Game", "x" * 500], ids=["plain", "overlong"])
def test_missing_build(tmp_path, name):
    with pytest.raises(GameError, match="no such file"):
        find_executable(tmp_path / name)


def test_home_of_a_user_who_does_not_exist():
    with pytest.raises(GameError, match="no such file"):
        find_executable("~Builds/Game")


def test_folder_is_not_a_build(tmp_path):
    with pytest.raises(GameError, match="it is a folder"):
        find_executable(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no executable bit")
def test_build_without_the_executable_bit(tmp_path):
    (tmp_path / "Game.x86_64").touch(0o644)
    with pytest.raises(GameError, match=r"Game\.x86_64 is not executable"):
        find_executable(tmp_path / "Game")


def start_player(folder):
    build = write_scripted_player(folder, "never-connect", "never-connect")
    lives = len(journal(folder))
    player = PlayerProcess(build, 1, headless=True, log=folder / "Player-0.log", arguments=())
    wait_until(lambda: len(journal(folder)) > lives)
    return player


def test_a_killed_player_has_ended_by_the_time_kill_returns(tmp_path):
    player = start_player(tmp_path)
    process = psutil.Process(journal(tmp_path)[0]["pid"])  # on Windows, the launcher's child
    player.kill()
    assert not process.is_running()


def test_a_log_that_is_held_open_does_not_stop_a_restart(tmp_path, monkeypatch):
    def sharing_violation(*_):
        raise PermissionError(13, "The file is being used by another process")

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", sharing_violation)
    start_player(tmp_path).kill()
    with (tmp_path / "Player-0.log").open():
        start_player(tmp_path).kill()
    assert (tmp_path / "Player-0-prev.log").read_text() == "Life 0 begins\n"
    assert (tmp_path / "Player-0.log").read_text() == "Life 1 begins\n"


def test_a_windows_crash_is_named_by_its_usual_code():
    assert describe_exit(3221225477) == "exit code 0xC0000005"


def test_rate_limit_forgets_old_restarts_and_the_lifetime_limit_does_not():
    budget = RestartBudget(EnvSettings(max_lifetime_restarts=3))
    allowed = [budget.spend(now) is None for now in (0, 59, 60, 61, 200, 400)]
    assert allowed == [True, False, True, False, True, False]


def test_limits_can_be_lifted():
    budget = RestartBudget(EnvSettings(max_lifetime_restarts=-1, restarts_rate_limit_n=-1))
    assert not any(budget.spend(0) for _ in range(100))
