from pathlib import Path
from textwrap import dedent

import pytest

from trainers.errors import SettingsError
from trainers.settings.load import load_config
from trainers.settings.overrides import parse_override


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the working directory, so that messages hold its bare name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Load a config's text, with `--set` arguments."""

    def load(content, *sets, **files):
        overrides = [parse_override(text) for text in sets]
        return load_config(write("c.yaml", content), overrides=overrides, **files)

    return load


@pytest.fixture
def refusal(load):
    """Return the message with which a config is refused."""

    def refusal(*arguments, **files):
        with pytest.raises(SettingsError) as caught:
            load(*arguments, **files)
        return str(caught.value)

    return refusal
