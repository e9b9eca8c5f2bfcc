import json
import logging
import platform
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.saved_runs import SPEC, brain_at, contents, launch, settings_for, started, train
from trainers.api.kept import with_first_start
from trainers.errors import GameError
from trainers.events import Finished
from trainers.runs.record import git, machine
from trainers.runs.record.masking import player_logs
from trainers.runs.run import load_run
from trainers.settings.load import load_config
from trainers.settings.paths import shipped_path


@pytest.fixture(autouse=True)
def outside_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))


def run_git(folder, *arguments):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "walker.yaml").write_text("behaviors: {}\n")
    (folder / "Agent.cs").write_text("reward = 1;\n")
    run_git(folder, "init", "-q")
    run_git(folder, "add", ".")
    run_git(folder, "commit", "-qm", "First")
    return folder


def make_build(folder):
    executable = folder / ("Game.exe" if sys.platform == "win32" else "Game.x86_64")
    (folder / "Game_Data").mkdir(parents=True)
    (folder / "Game_Data" / "level0").write_text("a wall")
    executable.write_text("the engine")
    executable.chmod(0o755)
    return executable


def test_the_record_is_there_from_the_start(tmp_path):
    settings = settings_for(tmp_path, comment="wider")
    command = ["learn.py", "caf\udce9"]
    with launch(settings, command=command, game_version=lambda: "3.0.0") as (folder, recorder):
        record = json.loads((folder.path / "run.json").read_text())
        first = record["launches"][0]
        assert (record["format"], first["status"], first["seed"]) == (1, "running", 7)
        assert (first["command"], first["comment"]) == (command, "wider")
        assert first["settings"]["default_settings"]["hyperparameters"]["lambd"] == 0.95
        assert first["versions"]["python"] == platform.python_version()
        assert first["hardware"]["memory_bytes"] > 0
        if shutil.which("git"):
            assert first["git"]["note"] == "not in a git repository"
        else:
            assert "git could not be run" in first["git"]["note"]
        assert recorder.model_metadata() == {"run_id": "ppo"}

        recorder(started())
        latest = load_run(folder.path).record.latest
        assert latest.game.package_version == "3.0.0"
        assert latest.brains["Walker"].observations == SPEC.observations
        assert latest.brains["Walker"].actions == SPEC.actions


@pytest.mark.parametrize(
    ("complete", "error", "status", "reason"),
    [
        (True, None, "finished", "why"),
        (False, None, "stopped", "why"),
        (False, GameError("out of restarts"), "failed", "out of restarts"),
        (None, ValueError("a bug"), "failed", "ValueError('a bug')"),
        (None, KeyboardInterrupt(), "stopped", "interrupted"),
    ],
)
def test_the_record_tells_how_a_launch_ended(tmp_path, complete, error, status, reason):
    raised = None
    try:
        with launch(settings_for(tmp_path)) as (folder, recorder):
            if complete is not None:
                recorder(Finished("why", complete))
            if error:
                raise error
    except BaseException as caught:
        raised = caught
    run = load_run(folder.path)
    assert (run.status, run.record.latest.reason, raised) == (status, reason, error)


def test_configuration_repeats_the_run_without_one_off_values(tmp_path):
    train(tmp_path, brain_at(10), force=True, comment="first", initialize_from="base", lesson=2)
    with launch(with_first_start(settings_for(tmp_path, resume=True))) as (folder, recorder):
        recorder(started())
    path = folder.path
    expected = settings_for(tmp_path, initialize_from="base", lesson=2)
    assert load_config(path / "configuration.yaml") == expected
    assert load_run(path).record.comment == "first"


def test_a_resume_appends_a_launch_and_tells_what_changed(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path = train(tmp_path, brain_at(10))
    configuration = path / "configuration.yaml"
    configuration.write_text(configuration.read_text().replace("steps: 1000", "steps: 2000"))
    train(tmp_path, brain_at(20), resume=True, max_steps=2000)

    first, second = load_run(path).record.launches
    assert [each.brains["Walker"].saved_step for each in (first, second)] == [10, 20]
    assert second.changes == {"default_settings.max_steps": (1000, 2000)}
    assert "default_settings.max_steps: 1000 -> 2000" in caplog.text


def test_a_damaged_record_is_kept_and_does_not_stop_a_resume(tmp_path, caplog):
    path = train(tmp_path, brain_at(10))
    (path / "run.json").write_text('{"form')
    train(tmp_path, brain_at(20), resume=True)
    assert [kept.read_text() for kept in path.glob("run.json.damaged-*")] == ['{"form']
    assert "record was damaged" in caplog.text
    assert load_run(path).steps == {"Walker": [10, 20]}


def test_the_record_is_strict_json_even_with_an_infinite_setting(tmp_path):
    settings = settings_for(tmp_path)
    start = settings.checkpoint_settings.model_copy(update={"checkpoint_seconds": float("inf")})
    with launch(settings.model_copy(update={"checkpoint_settings": start})) as (folder, _):
        json.loads((folder.path / "run.json").read_text(), parse_constant=pytest.fail)


def test_a_model_traces_back_to_the_commit_and_diff_of_the_configs_project(project):
    (project / "Agent.cs").write_text("reward = 2;\n")
    (project / "New.cs").write_text("new\n")
    run_git(project, "config", "diff.noprefix", "true")
    settings = settings_for(project / "results")
    with launch(settings, sources=[project / "walker.yaml"]) as (folder, recorder):
        metadata = recorder.model_metadata()

    commit = run_git(project, "rev-parse", "HEAD")
    assert metadata == {"run_id": "ppo", "commit": commit, "dirty": "true"}
    facts = load_run(folder.path).record.latest.git
    assert (facts.commit, facts.dirty, facts.untracked) == (commit, True, ["New.cs"])
    run_git(project, "checkout", "-q", ".")
    run_git(project, "apply", str(folder.path / facts.diff))
    assert (project / "Agent.cs").read_text() == "reward = 2;\n"


def recorded_diff(project, before, after, **options):
    """Commit some files and change them. Record a run, undo the changes, and apply its diff."""
    for files in (before, after):
        run_git(project, "add", ".")
        run_git(project, "commit", "-qm", "Files", "--allow-empty")
        for name, content in files.items():
            (project / name).write_bytes(content)
    settings = settings_for(project.parent / "results").changed("env_settings", **options)
    with launch(settings, sources=[project / "walker.yaml"]) as (folder, _):
        facts = load_run(folder.path).record.latest.git
    run_git(project, "checkout", "-q", ".")
    run_git(project, "apply", "--allow-empty", str(folder.path / facts.diff))
    return facts, (folder.path / facts.diff).read_bytes()


def test_the_diff_restores_binary_files_and_leaves_out_only_what_cannot_fit(project, monkeypatch):
    monkeypatch.setattr(git, "MAX_DIFF_BYTES", 5000)
    noise = b"\0" + random.Random(0).randbytes(6000)
    after = {"Agent.cs": b"2;", "a wall.png": noise[:900], "big.fbx": noise[:4500], "huge": noise}
    facts, _ = recorded_diff(project, dict.fromkeys(after, b"\0"), after)
    assert facts.left_out == ["big.fbx", "huge"]
    restored = [name for name in after if (project / name).read_bytes() == after[name]]
    assert restored == ["Agent.cs", "a wall.png"]


@pytest.mark.parametrize("others", [[], ["SecretDoor.cs", "Token.prefab", "Key.mat", "env.py"]])
def test_the_diff_names_but_leaves_out_files_that_usually_hold_secrets(project, others):
    private = [".env.local", "client_secret.json", "clé.pem", "secrets.env", "user.keystore"]
    after = dict.fromkeys(private, b"made-up") | dict.fromkeys(others, b"public")
    facts, diff = recorded_diff(project, dict.fromkeys(after, b"old"), after)
    assert (facts.dirty, facts.left_out) == (True, private)
    assert b"made-up" not in diff and all(name.encode() in diff for name in private)
    assert all((project / name).read_bytes() == b"public" for name in others)


def test_the_diff_deletes_and_renames_binary_files(project):
    noise = b"\0" + random.Random(0).randbytes(3000)
    (project / "gone.png").write_bytes(noise[:99])
    (project / "old.png").write_bytes(noise)
    run_git(project, "add", ".")
    run_git(project, "commit", "-qm", "Pictures")
    (project / "gone.png").unlink()
    run_git(project, "mv", "old.png", "new.png")
    (project / "new.png").write_bytes(noise + b"!")
    (project.parent / "a.diff").write_bytes(git.describe_project([project], project.parent)[1])
    run_git(project, "reset", "-q", "--hard")
    run_git(project, "apply", "../a.diff")
    assert {file.name: file.read_bytes() for file in project.glob("*.png")} == {
        "new.png": noise + b"!"
    }


def test_the_next_launch_masks_and_moves_the_logs_of_a_killed_one(tmp_path):
    settings = settings_for(tmp_path).changed("env_settings", env_args=("--token", "made-up-value"))
    with launch(settings) as (folder, _):
        (left := folder.path / "run_secrets/logs").mkdir()
        (left / "Player-0.log").write_bytes(b"caf\xe9 --token made-up-value\r\n")
    with player_logs(folder.path, folder.log_dir / "launch-2", None) as logs:
        assert logs == folder.log_dir / "launch-2"
    assert (folder.log_dir / "Player-0.log").read_bytes() == b"caf\xe9 <hidden> <hidden>\r\n"
    assert not left.exists()


def test_copies_of_the_project_are_only_where_git_ignores_them(project):
    (project / "Agent.cs").write_text('SECRET_KEY = "made-up-1"')
    (project / "login.py").write_text("ghp_made-up-2")
    (project / "walker.yaml").write_text("behaviors: {}  # token: made-up-3")
    (project / "credentials.json").write_text("made-up-4")
    path = train(project / "results", sources=[project / "walker.yaml"])
    holding = {name for name, content in contents(path).items() if b"made-up" in (content or b"")}
    copies = "changes.diff", "untracked/login.py", "files/walker.yaml"
    assert holding == {f"run_secrets/1/{name}" for name in copies}
    run_git(project, "add", "results")
    added = run_git(project, "diff", "--cached")
    assert "run.json" in added and "made-up" not in added


def test_an_unreadable_file_costs_no_other_copy(project, monkeypatch):
    read = Path.read_bytes

    def read_unless_locked(path):
        if path.name == "b.py":
            raise PermissionError
        return read(path)

    for name in "abc":
        (project / f"{name}.py").touch()
    monkeypatch.setattr(Path, "read_bytes", read_unless_locked)
    path = train(project / "results", sources=[project / "walker.yaml"])
    assert load_run(path).record.latest.git.kept == ["a.py", "c.py"]


def test_results_never_make_the_project_dirty(project):
    sources = [project / "walker.yaml"]
    train(project / "results", brain_at(10), sources=sources)
    run_git(project, "add", ".")
    run_git(project, "commit", "-qm", "Results")
    train(project / "results", brain_at(20), resume=True)
    facts = load_run(train(project / "results", run_id="b", sources=sources)).record.latest.git
    assert (facts.dirty, facts.diff, facts.untracked) == (False, None, [])


def test_with_a_shipped_config_the_project_is_the_builds_or_the_current_one(
    tmp_path, project, monkeypatch
):
    sources = [shipped_path("config/balance.yaml")]
    game = str(make_build(project / "Builds"))
    paths = [train(tmp_path, run_id="build", game=game, sources=sources)]
    paths.append(train(tmp_path, run_id="build", resume=True))  # a resume stays with its project
    monkeypatch.chdir(project)
    paths.append(train(tmp_path, run_id="here", sources=sources))
    commits = {each.git.commit for path in paths for each in load_run(path).record.launches}
    assert commits == {run_git(project, "rev-parse", "HEAD")}


def test_no_environment_variable_or_remote_password_is_recorded(tmp_path, project, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "made-up-secret")
    run_git(project, "remote", "add", "origin", "https://me:made-up-secret@example.invalid/x.git")
    path = train(tmp_path / "results", sources=[project / "walker.yaml"])
    assert load_run(path).record.latest.git.commit
    assert not any(b"made-up-secret" in (content or b"") for content in contents(path).values())


def test_git_is_mentioned_only_if_the_diff_is_incomplete(tmp_path, project, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    sources = [project / "walker.yaml"]
    train(tmp_path, run_id="outside")
    train(tmp_path, run_id="clean", sources=sources)
    assert not caplog.messages
    (project / "Agent.cs").write_text("reward = 2;\n")
    monkeypatch.setattr(git, "MAX_DIFF_BYTES", 10)
    train(tmp_path, run_id="large", sources=sources)
    [message] = caplog.messages
    assert f"commit {run_git(project, 'rev-parse', 'HEAD')[:10]}, but the diff leaves" in message


def test_missing_git_facts_are_explained(tmp_path, project, monkeypatch):
    (project / "Agent.cs").write_text("reward = 2;\n")
    monkeypatch.setattr(git, "MAX_DIFF_BYTES", 10)
    facts, diff = git.describe_project([project], tmp_path)
    assert (facts.dirty, diff) == (True, b"# Changed, but left out: 'Agent.cs'\n")
    assert "too large" in facts.note

    run_git(tmp_path, "init", "-q")
    assert "no commit yet" in git.describe_project([tmp_path], tmp_path)[0].note
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "could not be run" in git.describe_project([project], tmp_path)[0].note


def test_sources_are_copied_as_they_were_read(tmp_path):
    files = [tmp_path / name for name in ("a/x.yaml", "b/x.yaml", "lessons/Walker.json")]
    for file in files:
        file.parent.mkdir()
        file.write_text(file.parent.name)
    train(tmp_path)
    settings = settings_for(tmp_path, resume=True)
    with launch(settings, sources=[*files[:2], tmp_path / "lessons"]) as (folder, recorder):
        files[0].write_text("edited while waiting for Play")
        recorder(started())

    copies = load_run(folder.path).record.latest.sources
    assert [(folder.path / copies[str(f)]).read_text() for f in files] == ["a", "b", "lessons"]


def test_the_build_hash_covers_the_games_data_but_not_what_players_write(tmp_path):
    executable = make_build(tmp_path / "build")
    data = tmp_path / "build" / "Game_Data"

    def hashed(run_id):
        path = train(tmp_path, run_id=run_id, game=str(executable))
        return load_run(path).record.latest.game.build_sha256

    first = hashed("first")
    (data / "ML-Agents" / "Timers").mkdir(parents=True)
    (data / "ML-Agents" / "Timers" / "Scene_timers.json").write_text("{}")
    assert hashed("same") == first
    (data / "level0").write_text("a hall")
    assert hashed("changed") not in (first, None)


def test_a_slow_hash_holds_up_neither_the_start_nor_the_end(tmp_path, monkeypatch):
    executable = make_build(tmp_path / "build")
    monkeypatch.setattr(machine, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(machine, "_CHUNK_BYTES", 1)
    executable.write_bytes(bytes(50_000_000))
    path = train(tmp_path, game=str(executable))
    assert load_run(path).record.latest.game.build_sha256 is None
    assert "build hash" not in [thread.name for thread in threading.enumerate()]
