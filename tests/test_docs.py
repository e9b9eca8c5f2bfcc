import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.games.chaser import Chaser
from trainers import api
from trainers.cli.main import main
from trainers.envs.scenes.scene import Parameters, continuous_actions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: p.relative_to(ROOT).as_posix())


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in links(page) if not resolves(link)]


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


def test_the_wrappers_example_runs():
    names = {}
    exec(examples("guides/other-tools.md"), names)
    assert names["rewards"].shape == (24,) and "Tennis_team0_0" in names["infos"]


def test_every_public_name_is_documented():
    page = (ROOT / "docs/reference/python-api.md").read_text(encoding="utf-8")
    assert [name for name in api.__all__ if f"`{name}" not in page] == []


@every_page
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## `self_play`: ELO\n```sh\n# comment\n```\n"
        "[a](#self_play-elo) [b](page.md#comment) [c](gone.md) [d](https://example.org)"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]


@every_page
def test_source_paths_exist(page):
    paths = re.findall(r"(?<![\w/])trainers/[\w/.]*[\w/]", page.read_text(encoding="utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / link for link in links(index)}
    assert set(index.parent.rglob("*.md")) - linked == {index}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"```sh\n([^`]*pytest\n)```", PAGES[0].read_text(encoding="utf-8"))
    assert command in (ROOT / ".ci/run").read_text()


@every_page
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


def test_the_first_game_pays_more_for_waiting_than_for_catching():
    def play(hint, stop_at):
        game, random = Chaser(1, np.random.default_rng(0)), np.random.default_rng(0)
        game.begin(game.agents, Parameters({"hint": hint}, random))
        total = 0.0
        for _ in range(game.time_limit):
            way = game.observe("Chaser")[0][:, ::2]
            distance = np.linalg.norm(way)
            move = continuous_actions(way / distance * (distance > stop_at))
            outcome = game.advance({"Chaser": move})
            total += outcome.rewards[0]
            if outcome.ended[0]:
                break
        return total, [each.value for each in outcome.statistics]

    (waiting, missed), (catching, caught) = play(0.1, stop_at=2), play(0.1, stop_at=0)
    assert waiting > 5 > catching > 1 and (missed, caught) == ([0], [1])
    assert play(0, stop_at=2) == (0, [0]) and play(0, stop_at=0) == (1, [1])
