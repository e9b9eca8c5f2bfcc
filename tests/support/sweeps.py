"""Sweep records made by hand."""

from trainers.experiments.sweeps.base_config import BaseConfig
from trainers.experiments.sweeps.record import Result, Setup, Trial
from trainers.experiments.sweeps.space import SearchSpace
from trainers.settings.shipped import shipped_path

RATE = "behaviors.*.hyperparameters.learning_rate"


def make_setup(space, search="grid", *, scene="balance", sets=None, whole=(), seed=1, **plan):
    sets = {"env_settings.env_path": scene} | (sets or {})
    recipe = BaseConfig(
        config=str(shipped_path(f"config/{scene}.yaml")),
        overrides=[(tuple(key.split(".")), value) for key, value in sets.items()],
    )
    plan = SearchSpace(space=space, search=search, **plan)
    return Setup(plan=plan, recipe=recipe, seed=seed, whole=list(whole))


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
