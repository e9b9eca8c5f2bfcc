import pytest

from tests.support.wire import brain, demo_file, entry, floats
from trainers.demos.reader import DemoError, check_demos, load_demos

GOOD = demo_file(brain("Walk", continuous=1), [entry(1, floats([0]))])


def names(demo_path):
    return load_demos(str(demo_path), lambda demo: demo.path.name)


def test_a_folder_gives_its_usable_recordings_in_order(tmp_path, caplog):
    files = {"b.DEMO": GOOD, "a é.demo": GOOD, "a.demo.meta": b"guid", "._b.demo": b"\0\5\26\7"}
    for name, data in (files | {"blank.demo": b""}).items():
        (tmp_path / name).write_bytes(data)
    assert names(f"{tmp_path}/") == ["a é.demo", "b.DEMO"]
    (warning,) = caplog.messages
    assert "1 of 3" in warning
    assert "blank.demo is empty" in warning


def test_paths_start_at_home_or_at_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "a.demo").write_bytes(GOOD)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert names("~/a.demo") == ["a.demo"]
    monkeypatch.chdir(tmp_path)
    assert names("./a.demo") == ["a.demo"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("blank/Expert_1", r"does not exist\. Did you mean Expert_1\.demo\?"),
        ("gone/a.demo", r"a\.demo does not exist\.$"),
        (".", r"holds no \.demo files"),
        ("blank", r"(?s)No recording in .* can be used:.*Expert_0\.demo is empty.*and 2 more"),
        ("x" * 5000, "Cannot read|does not exist"),
    ],
    ids=["suffix", "missing", "no files", "none usable", "too long"],
)
def test_names_the_cause(tmp_path, path, message):
    (tmp_path / "blank").mkdir()
    for number in range(7):
        (tmp_path / f"blank/Expert_{number}.demo").touch()
    with pytest.raises(DemoError, match=message):
        check_demos(str(tmp_path / path))
