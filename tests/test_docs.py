import re
from pathlib import Path

import pytest

from trainers import api
from trainers.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    return "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))


def test_the_api_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(examples("reference/python-api.md"), names)
    assert names["score"].episodes == 24
    assert names["score"].mean > 15  # random play scores 1.66, and the most is 30
    assert names["decision"].actions.continuous.shape == (1, 2)
    assert "Mine/Length" in (tmp_path / "results/second/metrics.jsonl").read_text()


def test_every_public_name_is_documented():
    page = (ROOT / "docs/reference/python-api.md").read_text(encoding="utf-8")
    assert [name for name in api.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"```sh\n([^`]*pytest\n)```", PAGES[0].read_text(encoding="utf-8"))
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_needs_the_operator_that_windows_powershell_lacks(page):
    assert "&&" not in page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def balance_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    words = ["balance", "--train", "--seed=1", "--set=behaviors.*.max_steps=1000"]
    main([*words, f"--results-dir={folder / 'results'}"])
    return folder


@pytest.mark.parametrize("name", ["reference/runs.md", "guides/monitoring.md"])
def test_the_examples_that_read_a_run(name, balance_results, monkeypatch, capsys):
    monkeypatch.chdir(balance_results)
    exec(examples(name), {})
    assert "Balance" in capsys.readouterr().out


def test_the_scenes_page_shows_what_its_example_prints(capsys):
    exec(examples("start/scenes.md"), {})
    page = (ROOT / "docs/start/scenes.md").read_text(encoding="utf-8")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len(rows) == 9
    assert [row for row in rows if f"| `{row[0]}` | {' | '.join(row[1:])} |" not in page] == []
