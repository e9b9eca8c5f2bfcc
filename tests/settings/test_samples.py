import pytest

from trainers.errors import SettingsError
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_config

REFUSED = {
    "pacman_BROKEN_merge_conflict.yaml": ":47: git conflict marker",
    "online_bc_config.yaml": "live-cloning",
}


def test_every_config_loads_and_reads_back_but_the_two_that_cannot(samples, load):
    files = list((samples / "configs").rglob("*.yaml"))
    assert {file.name for file in files} > REFUSED.keys()
    for file in files:
        if file.name in REFUSED:
            with pytest.raises(SettingsError, match=REFUSED[file.name]):
                load_config(file)
        else:
            settings = load_config(file)
            assert settings.behaviors or settings.environment_parameters, file
            assert load(dump_settings(settings)) == settings, file


def test_every_curriculum_loads_and_reads_back(samples, load):
    folder = samples / "curricula"
    paths = [*folder.rglob("*.json"), *folder.rglob("*.yaml"), *folder.glob("*/*/")]
    assert paths
    for path in paths:
        settings = load_config(curriculum=path)
        assert settings.environment_parameters, path
        assert load(dump_settings(settings)) == settings, path


@pytest.mark.parametrize("release", [3, 4, 6, 10, 14, 16])
def test_unitys_own_flat_files_get_the_step_unit_of_their_release(samples, release):
    files = list((samples / "configs/legacy" / f"v0.{release}").glob("*_config.yaml"))
    units = {
        load_config(file).default_settings.step_unit for file in files if file.name not in REFUSED
    }
    assert units == {"exchanges" if release < 14 else "decisions"}
