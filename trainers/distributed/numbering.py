"""Each worker's own share of the run's players, seeds, ports, episodes and groups."""

from dataclasses import replace

from trainers.rollout.trajectory import CollectResult, EpisodeKey
from trainers.settings.run import RunSettings

SEEDS_PER_WORKER = 100_000  # for its players and their restarts
IDS_PER_WORKER = 2**48  # of episodes, and of groups


def first_player(settings: RunSettings, worker: int) -> int:
    """Give the number that a worker's first player has in the whole run."""
    return worker * settings.env_settings.num_envs


def own_settings(settings: RunSettings, worker: int, game: str | None) -> RunSettings:
    """Give the settings with which a worker opens `game`."""
    env = settings.env_settings
    return settings.changed(
        "env_settings",
        env_path=game,
        seed=(env.seed + worker * SEEDS_PER_WORKER) % 2**31,
        base_port=env.base_port + first_player(settings, worker),
    )


def renumber(collected: CollectResult, settings: RunSettings, worker: int) -> CollectResult:
    """Turn a worker's own numbers, which all count from 0, into the run's."""
    players, ids = first_player(settings, worker), worker * IDS_PER_WORKER

    def agent(own: tuple[int, int]) -> tuple[int, int]:
        return own[0] + players, own[1]

    def key(own: EpisodeKey) -> EpisodeKey:
        return own._replace(agent=agent(own.agent), episode=own.episode + ids)

    def group(own: int) -> int:
        return own and own + ids

    return replace(
        collected,
        trajectories=[
            each._replace(origin=each.origin._replace(episode=each.origin.episode + ids))
            for each in collected.trajectories
        ],
        begun={key(own): group(number) for own, number in collected.begun.items()},
        finished={
            key(own): episode._replace(agent=agent(episode.agent), group=group(episode.group))
            for own, episode in collected.finished.items()
        },
        abandoned=[key(own) for own in collected.abandoned],
    )
