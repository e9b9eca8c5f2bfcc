"""What a run reports and keeps, as a user of a Unity build meets it."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.end_to_end.editor import playing_stand_ins
from tests.support.wire import free_port
from trainers import api
from trainers.algorithms.state import TrainerState
from trainers.console import view
from trainers.envs.standin.executable import write_player
from trainers.training.rescoring import Rescoring
from trainers.training.stopping import Stopping


@pytest.fixture
def build(project):
    """Write a player, and return the words that name it."""

    def write(scene, *options):
        scene = scene if scene.islower() else f"tests.support.pitfalls:{scene}"
        return write_player(project / "Game", scene, *options), f"--base-port={free_port()}"

    return write


@pytest.fixture
def train(brainyard):
    """Train with no config, and return all that is printed."""

    def run(game, steps, *words):
        limit = f"--set=behaviors.*.max_steps={steps}"
        outcome = brainyard("train", *game, "--run-id=run", "--seed=1", limit, *words)
        assert outcome.status == 0, outcome.err
        return outcome.out + outcome.err

    return run


@pytest.fixture
def best_score(brainyard):
    def score(game, which=("--checkpoint=best",)):
        words = *which, "--episodes=128", "--json"
        [scored] = json.loads(brainyard("evaluate", "run", game[1], *words).out).values()
        return scored["mean"]

    return score


def test_early_wins_do_not_make_the_untrained_model_the_best(build, train, best_score):
    game = build("Goal")
    assert "mean reward 1.000" not in train(game, 600)
    printed = train(game, 16_000, "--resume")
    assert best_score(game) > 0.75  # of 0.9; an untrained model scores about 0.25
    assert not re.search("collapse|not learning", printed)


def test_a_crowds_early_wins_meet_no_target_and_are_no_collapse(build, train, best_score):
    game = build("Goal", "--agents=400")
    printed = train(game, 400_000, "--set=behaviors.*.stop_reward=0.8")
    assert "Goal reached a mean reward" in printed
    assert not re.search("collapse|not learning", printed)
    assert best_score(game) > 0.75


@pytest.mark.usefixtures("without_updates")
def test_tensorboard_shows_no_early_wins_of_an_untrained_policy(build, train):
    words = "--set=behaviors.*.summary_freq=5000", "--set=behaviors.*.time_horizon=8"
    train(build("Goal", "--agents=400"), 30_000, *words)
    points = api.load_run("results/run").metrics["Goal"].scalars["Environment/Cumulative Reward"]
    assert 0.1 < max(point.value for point in points) < 0.4  # random play earns 0.225


def press_ctrl_c(monkeypatch, when):
    """Send SIGINT once, as soon as `when(progress)` holds."""
    reason, pressed = Stopping.reason, []

    def watch(stopping, behaviors):
        if not pressed and when(*behaviors):
            pressed.append(signal.raise_signal(signal.SIGINT))
        return reason(stopping, behaviors)

    monkeypatch.setattr(Stopping, "reason", watch)


def test_a_pipe_gets_lines_on_the_way_and_the_exported_models_figure_at_the_end(
    build, train, best_score, monkeypatch
):
    for name in "_REFRESH_SECONDS", "_SHORTEST_PAUSE":
        monkeypatch.setattr(view, name, 0)
    press_ctrl_c(monkeypatch, lambda progress: (progress.score or 0) > 0.5)
    printed = train(game := build("Farm"), "auto")
    *earlier, last = re.findall(r"Farm: step .*?mean reward ([\d.]+)", printed)
    assert len(earlier) > 2
    assert re.search(rf"The mean reward rose from [\d.]+ to {last}", printed)
    assert re.search(rf"Score   {last}, over \d+ episodes of this model", printed)
    evaluated, lagging = best_score(game, ()), api.load_run("results/run").brains["Farm"].reward
    assert abs(evaluated - float(last)) < 0.1 < evaluated - lagging


def test_weights_that_the_last_update_ruined_get_no_credit_for_earlier_episodes(
    build, train, best_score, monkeypatch
):
    def ruin_at_the_end(state, trajectories, step):
        if step >= 6000:
            state.network.trainable["actor/head/branch_0/bias"].assign([0, 0, 50])
        return update(state, trajectories, step)

    update = TrainerState.update
    monkeypatch.setattr(TrainerState, "update", ruin_at_the_end)
    printed = train(game := build("Farm"), 6000)
    assert re.search(r"Farm: collapsed\. .* to 0\.000", printed)
    assert best_score(game) > 0.8


def test_a_mended_games_best_model_is_not_the_old_exploiter(build, train, best_score):
    train(build("Farm"), 3000, "--set=environment_parameters.loophole=1")
    game = build("MendedFarm")
    printed = train(game, 15_000, "--resume")
    assert "The game may have changed" in printed
    assert "collapse" not in printed
    assert best_score(game) > 0.9  # the exploiter scores 0


@pytest.mark.usefixtures("without_updates")
@pytest.mark.parametrize(("scene", "reward"), [("Farm", 5 / 3), ("MendedFarm", 1 / 3)])
def test_a_killed_launchs_best_model_stays_so_only_in_the_same_game(build, train, scene, reward):
    train(build("Farm"), 1000, "--set=environment_parameters.loophole=1")
    run = api.load_run("results/run")
    lost = {each.folder for each in run.kept_models() if each.folder.parent.name == "run_models"}
    shutil.rmtree(run.path / "run_checkpoints")  # as if it was killed before its first checkpoint
    (run.path / "Farm.onnx").unlink()
    printed = train(build(scene), 1000, "--resume")
    assert lost <= {each.folder for each in run.kept_models()} and lost
    assert ("The game may have changed" in printed) == (scene != "Farm")
    assert run.policies("best").brains["Farm"].reward == pytest.approx(reward, rel=0.3)


def test_an_unchanged_game_keeps_its_best_model_through_a_collapse_and_a_resume_in_the_editor(
    build, train, best_score, request
):
    game = build("Farm")
    train(game, 6000)
    ruin = "--set=behaviors.*.reward_signals.extrinsic.strength=-1"
    printed = train(game, 18_000, "--resume", ruin)
    assert "Farm: collapsed" in printed
    [advice] = re.findall(r"\[collapse\].*", printed)
    assert "resume changed the game's rewards or reward_signals" in advice
    assert "auto" not in advice  # which it has already
    best = Path("results/run/Farm/Farm-best.onnx").read_bytes()
    assert best_score(game) > 0.8

    request.getfixturevalue("without_updates")
    with playing_stand_ins(["tests.support.pitfalls:Farm"]) as port:
        editor = "--set=env_settings.env_path=null", f"--set=env_settings.editor_port={port}"
        printed = train(editor, 20_000, "--resume")
    assert ("checking its best model" in printed, "Farm: collapsed" in printed) == (True, True)
    assert Path("results/run/Farm/Farm-best.onnx").read_bytes() == best


def test_a_step_cost_makes_no_draw_a_loss_and_a_resume_keeps_the_best_of_self_play(
    build, train, brainyard, monkeypatch
):
    game = build("Duel")
    printed = train(game, 10_000, "--set=behaviors.*.self_play={save_steps: 2000, swap_steps: 500}")
    assert int(re.findall(r"ELO (\d+)", printed)[-1]) > 1220
    words = "--checkpoint=best", "--against=best", "--episodes=200", "--json"
    match = json.loads(brainyard("evaluate", "run", game[1], *words).out)
    assert match["draws"] > 150  # untrained models draw half of their matches

    def ruin(state, trajectories, step):
        state.network.trainable["actor/head/branch_0/bias"].assign([0, 50])
        return update(state, trajectories, step)

    update = TrainerState.update
    monkeypatch.setattr(TrainerState, "update", ruin)
    train(game, 20_000, "--resume")
    best = Path("results/run/Duel/Duel-best.onnx").read_bytes()
    assert "checking its best model" in train(game, 20_500, "--resume")
    assert Path("results/run/Duel/Duel-best.onnx").read_bytes() == best
    assert api.load_run("results/run").policies("best").brains["Duel"].step < 16_000


@pytest.mark.usefixtures("without_updates")
def test_moving_first_earns_an_untrained_policy_no_elo(project, train):
    game = write_player(project / "Game", "benchmarks.games.tic_tac_toe:TicTacToe")
    one_side = "--set=behaviors.*.self_play={swap_steps: 300, team_change: 100000}"
    printed = train((game, f"--base-port={free_port()}"), 10_000, one_side)
    assert abs(int(re.findall(r"ELO (\d+)", printed)[-1]) - 1200) < 25  # the side would add 50


def test_a_weak_role_that_improves_keeps_its_trained_model_and_is_not_called_stuck(
    build, train, monkeypatch
):
    def score_exported(rescoring):
        saved_before_closing_play.append(rescoring._stop.saved)

    saved_before_closing_play = []
    monkeypatch.setattr(Rescoring, "score_exported", score_exported)
    printed = train(build("Penalty"), 5000, "--set=behaviors.*.self_play={}")
    run = api.load_run("results/run")
    assert run.policies("best").brains["Goalie"].reward > -0.25  # of 0; untrained, it is -0.5
    assert run.metrics["Goalie"].scalars["Self-play/ELO"][-1].value < 1200
    best, latest = (run.path / name for name in ("Goalie/Goalie-best.onnx", "Goalie.onnx"))
    assert best.read_bytes() == latest.read_bytes()
    assert re.search(r"Goalie: cannot tell\. Its ELO includes its side", printed)
    assert saved_before_closing_play == [True]


def test_opposed_teams_are_told_to_use_self_play(build, train):
    printed = train(build("Duel"), 6000)
    assert "Duel [no-self-play]" in printed
    assert re.search(r"Duel: cannot tell\. .*self_play", printed)


@pytest.mark.parametrize(
    ("scene", "checks"), [("Duel", ["no-self-play"]), ("Race", []), ("Lost", ["no-reward"])]
)
def test_the_doctors_advice_fits(build, brainyard, monkeypatch, scene, checks):
    monkeypatch.setattr("trainers.api.doctor.INSPECTION_SECONDS", 0)
    monkeypatch.setattr("trainers.api.doctor.PATIENCE", 0)
    found = json.loads(brainyard("doctor", *build(scene), "--seed=1", "--json").out)
    assert [each["check"] for each in found] == checks


@pytest.mark.usefixtures("without_updates")
def test_groups_are_told_of_poca(build, train):
    assert "trainer_type: poca" in train(build("dungeon"), 100)


@pytest.mark.parametrize(
    ("scene", "trainer", "self_play"),
    [("Duel", "ppo", True), ("dungeon", "poca", False), ("Farm", "ppo", False)],
)
def test_init_notices_teams_and_groups(build, brainyard, monkeypatch, scene, trainer, self_play):
    monkeypatch.setattr("trainers.api.playing.INSPECTION_SECONDS", 0)
    assert brainyard("init", *build(scene), "--output=game.yaml").status == 0
    [own] = api.load_settings("game.yaml").behaviors.values()
    assert (own.trainer_type, own.self_play is not None) == (trainer, self_play)


def test_the_final_evaluation_scores_the_exported_model(build, train):
    words = "behaviors.*.threaded=true", "behaviors.*.stop_plateau=1000", "evaluation={episodes: 2}"
    printed = train(build("Farm"), 100_000, *(f"--set={word}" for word in words))
    assert ("stop_plateau" in printed, printed.count("in evaluation")) == (True, 1)
    run = api.load_run("results/run")
    scored, exported = run.policies("best").brains["Farm"], run.checkpoint().brains["Farm"]
    assert scored.values["score"] is not None
    assert scored.model == exported.model


def test_success_warns_of_a_farmed_reward_and_keeps_a_model_that_wins(build, train, brainyard):
    def best_catches():
        words = "--checkpoint=best", "--episodes=200", "--json"
        [scored] = json.loads(brainyard("evaluate", "run", game[1], *words).out).values()
        return scored["statistics"]["Chaser/Caught"]

    game = build("Chaser")
    printed = train(game, 12_000, "--set=behaviors.*.success=Chaser/Caught")
    warning = r"\[misleading-reward\]: The mean Chaser/Caught fell from .* the mean reward rose"
    assert re.search(warning, printed)
    assert re.search(r"Chaser: (not learning|collapsed)\. .*misleading-reward", printed)
    assert best_catches() > 0.6  # random play catches 0.68

    weak, strong = api.export_levels(api.load_run("results/run"), 2)["Chaser"]
    assert (weak.measure, weak.score < 0.2, strong.score > 0.6) == ("Chaser/Caught", True, True)

    assert brainyard("report", "run", "--output=run.html").status == 0
    page = Path("run.html").read_text(encoding="utf-8")
    assert page.index("Chaser/Caught against steps") < page.index("Reward against steps")
    assert "Shares of the return" in page

    assert "misleading-reward" not in train(game, 12_000, "--force")
    assert best_catches() < 0.2


def test_evaluation_meets_a_target_for_a_sum_that_should_fall(build, train):
    words = [
        "behaviors.*.success={statistic: Chaser/Escapes, better: lower}",
        "behaviors.*.stop_reward=0.05",
        "behaviors.*.reward_signals.extrinsic.gamma=0",  # so that following does not pay
        "evaluation={interval: 2000}",
    ]
    printed = train(build("Chaser"), 100_000, *(f"--set={word}" for word in words))
    assert re.search(r"confirmed it with a mean Chaser/Escapes of 0(\.0[0-4]\d*)? over", printed)


def test_with_no_config_a_run_anneals_ends_repeats_and_can_be_resumed(
    build, brainyard, monkeypatch
):
    def train(run_id, *words):
        outcome = brainyard("train", *game, f"--run-id={run_id}", "--seed=1", *words)
        assert outcome.status == 0, outcome.err
        return outcome.out + outcome.err, api.load_run(f"results/{run_id}")

    game = build("Farm")
    printed, run = train("first")
    end = int(re.search(r"anneals until step ([\d,]+)", printed)[1].replace(",", ""))
    assert re.search(r"Finished: Farm stopped improving.*\n  Farm: levelled off", printed)
    assert "max_steps" not in printed  # nor in the command that resumes it
    assert (run.status, end <= run.brains["Farm"].step < min(end + 200, 50_000)) == (
        "finished",
        True,
    )
    assert float(re.search(r"Score +([\d.]+)", printed)[1]) > 0.98  # of the exported model
    assert train("second")[1].brains["Farm"].arrays_sha256 == run.brains["Farm"].arrays_sha256
    assert train("first", "--resume")[1].brains["Farm"].step > 1.5 * end

    press_ctrl_c(monkeypatch, lambda own: own.position.remaining < 0.5)
    printed, run = train("third")
    assert ("annealing" in printed, run.status) == (True, "stopped")
    assert 0.8 * end < run.brains["Farm"].step < end
    printed, run = train("third", "--resume")
    assert re.search(r"Finished: Farm stopped improving.*\n  Farm: levelled off", printed)
    assert end <= run.brains["Farm"].step < end + 200
    rates = [point.value for point in run.metrics["Farm"].scalars["Policy/Learning Rate"]]
    assert rates[-1] < max(rates) / 2
