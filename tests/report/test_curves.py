import re
from dataclasses import replace
from pathlib import Path

from tests.support.experiments import commit, make_run
from trainers.report.comparison import compare_runs
from trainers.report.curves import load_curves
from trainers.report.page import _shares
from trainers.runs.metrics import Point
from trainers.runs.run import load_run

LONGER = ["default_settings.time_horizon=128"]
DOC = Path(__file__).parents[2] / "docs/guides/experiments.md"


def groups(*runs):
    return {curve.run: curve.group for curve in load_curves(*runs)}


def test_a_curve_holds_what_was_written():
    [curve] = load_curves(load_run(make_run("a", range(20), lesson="height")))
    assert (curve.steps[-1], curve.seconds[-1], curve.reward.tolist()) == (2000, 40, [*range(20)])
    assert (curve.final, curve.overall, curve.percentiles[75][0]) == (18.5, 9.5, 0.5)
    assert [row.parameter for row in curve.lessons] == ["height"]
    assert load_curves(make_run("empty", [])) == load_curves() == []


def test_parts_of_the_reward_are_signed_shares_and_a_missing_one_paid_nothing():
    [curve] = load_curves(load_run(make_run("a")))
    scalars = {
        "Reward/Goal": [Point(200, 4, 3), Point(300, 6, 0)],
        "Reward/Time": [Point(100, 2, -2), Point(200, 4, -1), Point(300, 6, 0)],
        "Chaser/Caught": [Point(100, 2, 9)],
    }
    shares = {
        tag: line.y.tolist() for tag, line in _shares(replace(curve, scalars=scalars)).items()
    }
    assert shares == {"Reward/Goal": [0, 75, 0], "Reward/Time": [-100, -25, 0]}


def test_only_runs_that_differ_in_nothing_but_seed_are_grouped():
    runs = [
        make_run("base-seed9", seed=9, comment="hello"),
        make_run("base-seed10", seed=10, sets=["env_settings.base_port=7000"]),
        make_run("x", sets=LONGER),
        make_run("y", sets=[*LONGER, "stats_writers.wandb={}"], seed=2),
    ]
    assert list(groups(*runs, runs[0]).values()) == ["base", "base", "x and 1 more", "x and 1 more"]


def test_groups_and_runs_never_share_a_name():
    runs = [make_run(f"r{n}", seed=n, sets=LONGER * (n > 1)) for n in range(4)]
    assert set(groups(*runs).values()) == {"r0 and 1 more", "r2 and 1 more"}
    assert set(groups(runs[0], make_run("r0", results_dir="old"))) == {"results/r0", "old/r0"}


def test_a_commit_or_an_edit_sets_a_run_apart_but_an_annotation_does_not():
    commit("one\n")
    clean = make_run("a1")
    Path("game.txt").write_text("# [brainyard] Latest run: a1\none\n")
    annotated = make_run("a2", seed=2)
    Path("game.txt").write_text("two\n")
    edited = make_run("b")
    Path("game.txt").write_text("three\n")
    edited_again = make_run("c")
    commit("three\n")
    found = groups(clean, annotated, edited, edited_again, make_run("d"))
    assert list(found.values()) == ["a", "a", "b", "c", "d"]


def test_a_resume_counts_only_if_it_changed_something():
    plain, resumed, changed = (load_run(make_run(name)) for name in "abc")
    make_run("b", resume=True)
    make_run("c", resume=True, sets=LONGER)
    assert compare_runs([plain, resumed]) == {}
    assert compare_runs([changed, plain]) == {"default_settings.time_horizon": [(64, 128), (64,)]}


def test_the_documented_example_runs(capsys):
    make_run("base-seed1"), make_run("base-seed2", seed=2), make_run("gentle-seed1", sets=LONGER)
    [example] = re.findall(r"```python\n(.*?)```", DOC.read_text(encoding="utf-8"), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.splitlines()[1] == "base base-seed2 Walker 200 2.0"
