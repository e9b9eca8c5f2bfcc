"""`--seeds`, and resuming a run whose own files are broken."""

from pathlib import Path

import pytest

from tests.support.events import stall_at
from trainers import api
from trainers.cli.main import main
from trainers.runs.run import list_runs


@pytest.mark.usefixtures("without_updates")
def test_seeds_train_in_turn_end_with_a_report_and_resume(capsys):
    Path("c.yaml").write_text("default_settings: {max_steps: 60, time_horizon: 5}")
    words = ["train", "balance", "--config=c.yaml", "--seed=7"]
    main([*words, "--seeds=1"])
    main(["train", "--run-id=balance", "--set=env_settings.seed=7", "--seeds=2", "--resume"])
    with pytest.raises(SystemExit, match="2"):  # a run's own config is not the user's
        main(["results/balance-seed7/configuration.yaml", "--run-id=other", "--annotate"])
    runs = [api.load_run(f"results/balance-seed{seed}") for seed in (7, 8)]
    assert [[each.seed for each in run.record.launches] for run in runs] == [[7, 7], [100_007]]
    assert [run.brains["Balance"].step for run in runs] == [60, 60]
    assert capsys.readouterr().out.strip().endswith("balance-report.html")
    assert "2 runs" in Path("results/balance-report.html").read_text("utf-8")


def test_a_seed_that_ended_by_itself_is_extended_only_once_all_have(monkeypatch):
    def launches(*words):
        main(["train", "balance", "--seed=7", "--set=behaviors.*.max_steps=auto", *words])
        return [len(run.record.launches) for run in list_runs("results")]

    stall_at(monkeypatch, 0)
    assert launches("--seeds=1") == [1]
    assert launches("--seeds=2", "--resume") == [1, 1]
    assert launches("--seeds=2", "--resume") == [2, 2]


@pytest.mark.parametrize("broken", ["configuration.yaml", "run.json"])
@pytest.mark.usefixtures("without_updates")
def test_a_named_config_resumes_a_run_with_a_broken_file_on_its_own_seed(broken):
    Path("c.yaml").write_text("default_settings: {max_steps: 60, time_horizon: 5}")
    main(["train", "balance", "--config=c.yaml", "--seed=7"])
    Path("results/balance", broken).write_text("{[")
    main(["train", "balance", "--config=c.yaml", "--resume", "--set=behaviors.*.max_steps=120"])
    run = api.load_run("results/balance")
    assert (run.brains["Balance"].step, run.settings.env_settings.seed) == (120, 7)
    assert run.record.latest.callbacks == []  # the console is not the user's code
