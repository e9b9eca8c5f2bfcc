import codecs
import sys

import pytest
import yaml

from tests.support.saved_runs import brain_at, checkpoint_of, train
from trainers.errors import OutputError
from trainers.runs.annotate import annotate_config
from trainers.runs.run import load_run

CONFIG = "# Läufer, by hand  \nbehaviors:\n  Walker: {max_steps: 5.0e4}"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    hostile = checkpoint_of(**{"x\ndebug: true": brain_at(5)})
    return [
        load_run(train(results, hostile, run_id="old", comment="a\u2028b: 1\rc: 2")),
        load_run(train(results, brain_at(12_000, 0.875), run_id="new")),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
def test_one_block_is_kept_and_the_rest_stays_byte_for_byte(
    tmp_path, runs, newline, mark, encoding
):
    config = tmp_path / "walker.yaml"
    original = CONFIG.replace("\n", newline)
    config.write_bytes(mark + original.encode(encoding))
    for run in runs:
        annotate_config(config, run)
        assert yaml.safe_load(config.read_bytes()) == yaml.safe_load(CONFIG)

    assert config.read_bytes().startswith(mark)
    title, result, rest = config.read_bytes()[len(mark) :].decode(encoding).split(newline, 2)
    assert title.startswith("# [brainyard] Latest run: new, finished 2")
    assert result == "# [brainyard] Walker: mean reward 0.875 at step 12,000"
    assert rest == original


@pytest.mark.skipif(sys.platform == "win32", reason="links and modes need privileges there")
def test_a_link_and_the_files_mode_survive(tmp_path, runs):
    config, link = tmp_path / "walker.yaml", tmp_path / "link.yaml"
    config.write_text("debug: false\n")
    config.chmod(0o640)
    link.symlink_to(config)
    annotate_config(link, runs[1])
    assert link.is_symlink() and "Latest run" in config.read_text()
    assert config.stat().st_mode & 0o777 == 0o640


def test_a_config_that_has_gone_is_a_plain_error(tmp_path, runs):
    with pytest.raises(OutputError, match="Cannot annotate"):
        annotate_config(tmp_path / "gone.yaml", runs[1])
