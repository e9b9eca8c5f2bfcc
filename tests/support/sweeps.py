"""Sweep records made by hand."""

from trainers.settings.paths import shipped_path
from trainers.sweeps.record import Result, Setup, Trial
from trainers.sweeps.space import BaseConfig, SearchSpace

RATE = "behaviors.*.hyperparameters.learning_rate"


def make_setup(space, search="grid", *, scene="balance", sets=None, integers=(), seed=1, **options):
    sets = {"env_settings.env_path": scene} | (sets or {})
    base_config = BaseConfig(
        config=str(shipped_path(f"config/{scene}.yaml")),
        overrides=[(tuple(key.split(".")), value) for key, value in sets.items()],
    )
    searched = SearchSpace(space=space, search=search, **options)
    return Setup(
        search_space=searched, base_config=base_config, seed=seed, integer_keys=list(integers)
    )


def results(*rewards, lessons=0):
    return [Result(lessons=lessons, reward=reward) for reward in rewards]


def make_trial(number, *rewards, percent=100, lessons=0, values=None, **fields):
    usual = {"status": "finished" if percent == 100 else "stopped", "seeds": [1, 2]}
    return Trial(
        number=number,
        values={RATE: number / 10} if values is None else values,
        results={percent: results(*rewards, lessons=lessons)} if rewards else {},
        **usual | fields,
    )
