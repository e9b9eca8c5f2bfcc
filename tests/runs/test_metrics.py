import json
import math

import pytest

from tests.support.events import played, started
from trainers.errors import OutputError
from trainers.runs.metrics import MetricsWriter, Point, ScalarsRow, read_metrics
from trainers.settings.run import RunSettings
from trainers.summaries import Summaries


def write_scalars(path, *points):
    for step, value in points:
        row = ScalarsRow(behavior="Bäll", step=step, seconds=1.5, values={"x": value})
        MetricsWriter(path).write(row)
    return path / "metrics.jsonl"


def test_a_line_is_plain_json_with_a_version(tmp_path):
    assert json.loads(write_scalars(tmp_path, (2**40, 0.25)).read_bytes()) == {
        "format_version": 1,
        "behavior": "Bäll",
        "step": 2**40,
        "seconds": 1.5,
        "kind": "scalars",
        "values": {"x": 0.25},
    }


def test_a_run_with_no_file_has_no_curves(tmp_path):
    assert read_metrics(tmp_path) == {}


def test_a_cut_at_any_byte_loses_only_the_last_line(tmp_path):
    path = write_scalars(tmp_path, (1, 1.0), (2, 2.0))
    whole = path.read_bytes()
    for end in range(whole.index(b"\n") + 1, len(whole) - 1):
        path.write_bytes(whole[:end])
        assert read_metrics(tmp_path)["Bäll"].scalars == {"x": [Point(1, 1.5, 1.0)]}


def test_damaged_lines_and_unknown_kinds_are_skipped(tmp_path):
    path = write_scalars(tmp_path, (1, 1.0))
    path.write_bytes(b'\xff\0\n[]\n\n{"format_version":1,"kind":"new"}\n' + path.read_bytes())
    assert read_metrics(tmp_path)["Bäll"].scalars == {"x": [Point(1, 1.5, 1.0)]}


def test_a_file_saved_by_an_editor_reads_the_same_and_takes_more_rows(tmp_path):
    path = write_scalars(tmp_path, (1, 1.0), (2, 2.0))
    clean = read_metrics(tmp_path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert read_metrics(tmp_path) == clean
    MetricsWriter(tmp_path).rewind("Bäll", 2)
    write_scalars(tmp_path, (3, 3.0))
    assert [point.value for point in read_metrics(tmp_path)["Bäll"].scalars["x"]] == [1, 2, 3]


def test_the_last_reading_of_a_step_wins(tmp_path):
    write_scalars(tmp_path, (1, 1.0), (2, 2.0), (3, 3.0), (2, 4.0))
    assert [point.value for point in read_metrics(tmp_path)["Bäll"].scalars["x"]] == [1.0, 4.0]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"format_version": 2}\n')
    with pytest.raises(OutputError, match="format version 2"):
        read_metrics(tmp_path)


def test_rewards_come_with_their_percentiles(tmp_path):
    with Summaries(tmp_path, RunSettings()) as summaries:
        summaries(started())
        summaries(played(500, [*range(100, -1, -1), math.nan]))
    (row,) = read_metrics(tmp_path)["Ball"].rewards
    assert (row.step, row.episodes, row.mean) == (500, 101, 50)
    assert row.std == pytest.approx(math.sqrt(850))
    assert row.percentiles == pytest.approx({5: 5, 25: 25, 50: 50, 75: 75, 95: 95})


@pytest.mark.parametrize("max_steps", [500_000, 10**9])
def test_rewards_have_enough_rows_with_no_summary_at_all(tmp_path, max_steps):
    with Summaries(tmp_path, RunSettings()) as summaries:
        summaries(started(max_steps=max_steps, summary_freq=10**9))
        for step in range(100, 500_001, 100):
            summaries(played(step, [1.0]))
    rows = read_metrics(tmp_path)["Ball"].rewards
    assert 100 < len(rows) < 400
    assert sum(row.episodes for row in rows) == 5000
