import shutil
import subprocess
import sys
import textwrap
import zipfile

import pytest

from trainers.settings.paths import shipped_path


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    """The example package's wheel, unpacked as pip would, but outside the environment."""
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(shipped_path("examples/plugin"), folder / "source")
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def installed(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Work in an empty folder, and return a function that writes a file there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    written = []

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        written.append(path.stem)
        return path

    yield write
    for module in written:
        sys.modules.pop(module, None)
