import re
import runpy
import sys
import types

from tests.support.driving import next_step
from tests.support.scripted_player import journal, write_scripted_player
from tests.support.wire import ROOT, text


def test_side_channel_example_reaches_a_build(tmp_path, launch, monkeypatch):
    def connect(settings, side_channels):
        next_step(launch(settings.env_settings.env_path, side_channels=side_channels))

    page = (ROOT / "docs" / "your-game.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    build = write_scripted_player(tmp_path).as_posix()
    (tmp_path / "example.py").write_text(example.replace("Builds/MyGame", build))
    monkeypatch.setitem(sys.modules, "trainers.api", types.SimpleNamespace(train=connect))
    runpy.run_path(tmp_path / "example.py")
    assert bytes.fromhex(journal(tmp_path)[0]["opening"]).endswith(text("level 3"))
