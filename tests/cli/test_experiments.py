"""`runs`, `report` and `board`."""

import json
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest
from tensorboard.summary import Writer

from tests.support.experiments import commit, git, make_foreign, make_run
from tests.support.saved_runs import contents, launch, settings_for
from tests.support.wine import needs_socket_owners
from tests.support.wire import free_port

LONGER = ["default_settings.time_horizon=128"]


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.text = [], ""
        self.source = Path(path).read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data.replace("\N{NO-BREAK SPACE}", " ")


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


def test_a_sweep_is_pointed_to_and_its_runs_are_found_by_name(brainyard, project):
    trial, sweep = make_run("trial-00-s1"), project / "results" / "wide"
    sweep.mkdir()
    (sweep / "sweep.json").write_text("{}")
    trial.rename(sweep / trial.name)
    assert brainyard("runs").out == "Name a sweep to list its runs: wide\n"
    for word in ("wide", "wide/trial-00-s1"):
        [listed] = json.loads(brainyard(f"runs {word} --json").out)
        assert listed["id"] == trial.name


def test_no_folder_spoils_the_list(brainyard, project):
    head = commit("one")
    make_run("good", comment="wider\x1b[2J")
    make_foreign("theirs")
    (make_run("torn") / "run.json").write_text("{")
    (make_run("bare") / "run.json").unlink()
    edit_record(make_run("newer"), lambda record: record.update(format=99))
    edit_record(make_run("odd"), lambda record: record["launches"][0].update(settings={"x": 1}))
    gone = {"host": "elsewhere", "id": 1, "started": 0}
    stale = {"status": "running", "process": gone, "updated": "2020-01-01T00:00:00Z"}
    edit_record(make_run("killed"), lambda record: record["launches"][0].update(stale))
    (make_run("garbled") / "metrics.jsonl").write_bytes(b"\xff\x00{")
    Path("results/notes.txt").write_text("not a run")
    with launch(settings_for(project / "results", run_id="live")):
        listed, table = brainyard("runs --json"), brainyard("runs")
        assert brainyard("report 'results/*' results/notes.txt").status == 0
    runs = {run["id"]: run for run in json.loads(listed.out)}
    assert {name: run["status"] for name, run in runs.items()} == {
        **{"good": "finished", "garbled": "finished", "theirs": "stopped"},
        **{"live": "running", "killed": "killed"},
        **dict.fromkeys(("torn", "bare", "newer", "odd"), "unreadable"),
    }
    assert runs["good"]["commit"] == head
    assert runs["good"]["brains"] == {"Walker": {"steps": 200, "reward": 2}}
    assert runs["garbled"]["brains"] == {"Walker": {"steps": 200, "reward": None}}
    assert re.search(rf"good +finished .* {head[:10]} +Walker +200 +2.000 +wider\\x1b", table.out)
    assert table.out.split()[4] == "Behavior"
    assert (table.status, "Upgrade" in table.err) == (0, True)
    assert Page().text.count("Left out") == 5


def test_an_empty_list(brainyard):
    assert brainyard("runs").out == "There are no runs in results.\n"
    assert json.loads(brainyard("runs --json").out) == []


def test_a_comparison_shows_only_what_differs(brainyard):
    first, _ = commit("one"), make_run("a", comment="x")
    second, _ = commit("two"), make_run("b:1", sets=LONGER)
    rows = [line.split() for line in brainyard("runs results/a b:1").out.splitlines()[1:]]
    assert rows == [
        ["commit", first[:10], second[:10]],
        ["default_settings.time_horizon", "64", "128"],
    ]
    assert json.loads(brainyard("runs a b:1 --json").out)["commit"]["a"] == [first[:10]]


def test_a_behavior_is_compared_by_the_settings_that_it_had_wherever_they_stood(brainyard):
    make_run("a"), make_run("b", sets=["behaviors.Walker.time_horizon=128"])
    make_run("c", sets=[*LONGER, "behaviors.Walker.time_horizon=64"])
    assert json.loads(brainyard("runs a b --json").out) == {
        "behaviors.Walker.time_horizon": {"a": [64], "b": [128]}
    }
    assert json.loads(brainyard("runs a c --json").out) == {}


def test_a_moved_model_leads_to_the_commit_and_diff_of_its_own_launch(brainyard):
    commit("one\n"), make_run("a")
    head = commit("two\n")
    Path("game.txt").write_text("edited\n")
    shutil.copy(make_run("a", resume=True) / "Walker.onnx", "Mine.onnx")
    commit("three\n"), make_run("a", resume=True)
    Path("results/a").rename("results/renamed")
    make_run("a", [1, 2, 3, 4], seed=2)
    [source] = json.loads(brainyard("runs Mine.onnx --json").out)["sources"]
    assert (Path(source["path"]).name, source["launch"], source["exact"]) == ("renamed", 2, True)
    git("checkout", "-q", source["commit"]), git("apply", source["diff"])
    assert Path("game.txt").read_text() == "edited\n"

    shutil.rmtree("results/renamed/run_checkpoints")
    assert "launch 2 (fits by id, commit and step)" in brainyard("runs Mine.onnx").out
    shutil.rmtree("results")
    assert f"{head} with uncommitted changes" in brainyard("runs Mine.onnx").out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("runs good godo", 1, "Runs beside it: good"),
        ("runs absent.onnx", 1, "Cannot read"),
        ("runs text.onnx", 1, "not a whole ONNX"),
        ("runs empty.onnx", 1, "names no run"),
        ("runs text.onnx good", 2, "on its own"),
        (f"runs {'x' * 300}", 1, "x" * 20),
        ("report", 2, "Name the runs"),
        ("report results/theirs/Walker", 1, "not a run"),
        ("report 'z*'", 1, "no run"),
        ("report good --output results/good/run.json", 1, "not a report"),
        ("report good --output results", 1, "not a report"),
        ("report good --output text.onnx/a.html", 1, "Cannot write"),
        ("board --port 70000", 2, "65535"),
        ("board godo", 1, "no run"),
        ("board --results-dir absent", 1, "no folder"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(brainyard, project, line, status, message):
    make_run("good"), make_foreign("theirs")
    Path("text.onnx").write_text("version 1 of a pointer file")
    Path("empty.onnx").touch()
    before = contents(project)
    outcome = brainyard(line)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in " ".join(outcome.err.split())
    assert contents(project) == before


@pytest.mark.parametrize(
    ("ends", "finding"),
    [
        ((11, 12, 13), "new leads old by 10.0 ± 2.3, which is unlikely to be chance"),
        ((2, 3, 4), "new leads old by 1.0 ± 2.3, which could be chance"),
        ((3, 1, 2), "old and new are level"),
        ((0,), "It takes two seeds"),
    ],
)
def test_the_report_tells_a_significant_lead_from_chance(brainyard, ends, finding):
    commit("one game")
    for seed, end in enumerate((1, 2, 3)):
        make_run(f"old-{seed}", [0, end], seed=seed)
    for seed, end in enumerate(ends):
        make_run(f"new-{seed}", [0, end], seed=seed, sets=LONGER)
    assert brainyard("report 'old-*' 'new-*'").out == "report.html\n"
    page = Page()
    assert finding in page.text
    assert page.text.count("old: 95% interval") == 2  # against steps, and against time
    assert "default_settings.time_horizon" in page.text
    assert "env_settings.seed" not in page.text
    assert not any(tag[1].get("class") == "caution" for tag in page.tags)
    assert brainyard("report results").status == 0  # replacing the first


def test_the_report_warns_of_unfair_comparisons(brainyard):
    make_run("a1", lesson="height"), make_run("a2", range(9))
    brainyard("report a1 a2")
    page = Page()
    assert all(words in page.text for words in ("share a seed", "200 to 900", "different lessons"))
    assert [tag for tag, _ in page.tags].count("circle") == 2
    assert "a1: height moves to lesson 1" in page.text


def test_users_text_stays_text_and_the_page_loads_nothing(brainyard):
    text = '"></title><img src=x><script>{{ 7 * 7 }}&amp; é'
    sets = [f"env_settings.env_path={text[2:]}"]
    make_run("a & 'b'", [5], behavior=text, lesson=text, comment=text, sets=sets)
    make_run("other")
    assert brainyard("report results --output out/page.html").status == 0
    page = Page("out/page.html")
    assert page.text.count(text) >= 5 and "a & 'b'" in page.text
    assert not {"img", "script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)
    assert not re.search(r"url\(|@import|https?:|\bnan\b", page.source)


@needs_socket_owners
def test_board_serves_just_the_named_runs_on_loopback():
    names = ["a,b", "c" if sys.platform == "win32" else "c:d", "unnamed"]
    for name in names:
        writer = Writer(f"results/{name}/Walker")
        writer.add_scalar("reward", 1.0, step=1)
        writer.close()
    port, learn = free_port(), Path(__file__).parents[2] / "learn.py"
    command = [sys.executable, learn, "board", *names[:2], f"--port={port}"]
    wanted, shown = {f"{name}/Walker" for name in names[:2]}, set()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        try:
            assert f"http://127.0.0.1:{port}/" in board.stdout.readline()
            deadline = time.monotonic() + 60
            while shown != wanted and time.monotonic() < deadline:
                time.sleep(0.1)
                with direct.open(f"http://127.0.0.1:{port}/data/runs") as reply:
                    shown = {name.replace("\\", "/") for name in json.load(reply)}
            family = [psutil.Process(board.pid), *psutil.Process(board.pid).children(True)]
            sockets = [each for process in family for each in process.net_connections()]
        finally:
            board.terminate()
    assert shown == wanted
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert board.returncode == 0 or sys.platform == "win32"
    assert all(any(Path("results", name, "Walker").iterdir()) for name in names)


def test_a_comparison_leaves_out_files_and_ways_of_launching(brainyard):
    make_run("a"), make_run("b", sets=["env_settings.timeout_wait=120"])
    Path("results/a-report.html").touch()
    status, out, err = brainyard("runs results/a results/a-report.html results/b")
    assert (status, out) == (0, "These runs have the same settings. Their commits are unknown.\n")
    assert "a-report.html is a file" in err
    assert brainyard("runs results/a results/a-report.html").out == brainyard("runs a").out


def test_runs_of_one_commit_are_said_to_share_it(brainyard):
    commit("one")
    make_run("a"), make_run("b")
    assert brainyard("runs a b").out == "These runs have the same settings and commit.\n"
