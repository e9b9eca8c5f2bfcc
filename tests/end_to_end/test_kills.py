"""A few of the kills that `benchmarks/kills.py` does fifty of."""

import pytest

from tests.end_to_end.killing import KilledRun


@pytest.mark.usefixtures("without_extras")
def test_no_kill_loses_a_checkpoint_or_leaves_a_player(project):
    killed = KilledRun(project, seed=0)
    killed.kill("training")
    assert killed.kill("saving")
    killed.kill("starting")
    killed.finish()

    statuses = [launch.status for launch in killed.run.record.launches]
    assert statuses == ["killed"] * (len(statuses) - 1) + ["finished"]
