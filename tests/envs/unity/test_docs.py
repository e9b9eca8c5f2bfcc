import re
import runpy
import subprocess
import sys

import pytest

from tests.support.driving import next_step
from tests.support.scripted_player import journal, write_scripted_player
from tests.support.wire import ROOT, text


def example(page):
    markdown = (ROOT / "docs" / page).read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)
    return code


@pytest.mark.parametrize("page", ["start/your-game.md", "guides/gym.md"])
def test_the_imports_work_in_a_new_process(page):
    imports = "\n".join(re.findall(r"^(?:from|import) .*", example(page), re.MULTILINE))
    assert "from mlagents_envs" in imports
    subprocess.run([sys.executable, "-c", imports], cwd=ROOT, check=True)


def test_side_channel_example_reaches_a_build(tmp_path, launch, monkeypatch):
    def connect(settings, side_channels):
        next_step(launch(settings.env_settings.env_path, side_channels=side_channels))

    build = write_scripted_player(tmp_path).as_posix()
    (tmp_path / "example.py").write_text(
        example("start/your-game.md").replace("Builds/MyGame", build)
    )
    monkeypatch.setattr("trainers.api.train", connect)
    runpy.run_path(tmp_path / "example.py")
    assert bytes.fromhex(journal(tmp_path)[0]["opening"]).endswith(text("level 3"))
