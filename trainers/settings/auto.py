"""What `hyperparameters: auto` chooses, before a trainer begins to adapt it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from trainers.settings.base import Section
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ACTION_SCALE, ENCODERS, WIDE

if TYPE_CHECKING:  # checking settings does not wait for NumPy
    from trainers.specs import BehaviorSpec

S = TypeVar("S", bound=Section)
Choices = dict[str, Any]
"""Part of a behavior's section of a config."""

PPO_ONLY = {"joint_ratio": True, "normalize_rewards": True, "max_grad_norm": 1.0}
"""Choices for keys that only PPO's config has. Under `auto`, POCA's trainer uses them as well."""

_DESCRIBED = (
    "trainer_type",
    "batch_size",
    "buffer_size",
    "num_epoch",
    "replay_ratio",
    "time_horizon",
    "hidden_units",
    "vis_encode_type",
)

FIRST_DEVIATION = 0.6  # of continuous actions, which the game gets from -1 to 1
MIN_BUFFER = 512
MANY_AGENTS = 100  # at 1 ms a step, replay would hold up each exchange for 0.1 s
MAX_HORIZON, MIN_HORIZON = 32, 8
MAX_REPLAY_STEPS, MAX_REPLAY_BYTES = 1_000_000, 2**30


class Circumstances(NamedTuple):
    """What `auto` chooses from, besides the settings that the user gave."""

    spec: "BehaviorSpec"
    agents: int = 1  # in all players
    grouped: bool = False
    gpu: bool = False


def choose_trainer(settings: BehaviorSettings, game: Circumstances) -> tuple[str, str]:
    """Return the trainer that `trainer_type: auto` means, and why."""
    actions, (_, needs_encoder, _) = game.spec.actions, _size(game.spec)
    rules = [
        (game.grouped, "poca", "its agents are in groups"),
        (settings.self_play, "ppo", "in self-play, replayed games are against old opponents"),
        (game.agents > MANY_AGENTS, "ppo", "so many agents make steps cheaper than replay"),
        (needs_encoder, "ppo", "replaying cameras or buffer sensors is slow"),
        (settings.network_settings.memory, "ppo", "PPO learns sooner with memory"),
        (not actions.continuous, "ppo", "PPO learns sooner with only discrete actions"),
        (True, "sac", "SAC learns continuous actions from fewer steps"),
    ]
    return next((name, reason) for applies, name, reason in rules if applies)


def choose_on_policy(settings: BehaviorSettings, game: Circumstances) -> Choices:
    """Choose for PPO and POCA."""
    spec, agents = game.spec, game.agents
    network, given = settings.network_settings, settings.hyperparameters.given()
    inputs, needs_encoder, large = _size(spec)
    small = inputs <= 32 and not (needs_encoder or network.memory or settings.self_play)
    width = 256 if large else 64 if small else 128
    # Adam moves every weight by about the rate, so a wider layer's output moves further.
    slowdown = (
        min(128 / max(network.widths if "hidden_units" in network.given() else [width]), 1) ** 0.5
    )

    # Each agent's trajectory is cut a few times a buffer, so no step waits through many updates.
    length, share = network.sequence_length, given.get("buffer_size", MIN_BUFFER) // (4 * agents)
    horizon = min(max(share, MIN_HORIZON), MAX_HORIZON)
    horizon = settings.given().get("time_horizon", math.ceil(horizon / length) * length)
    small_batch = not large and (small or needs_encoder or network.memory)
    batch = given.get("batch_size", max(128 if small_batch else 256, 4 * length))
    least = MIN_BUFFER * (2 if large or settings.self_play else 1)
    least = max(least, 4 * given.get("batch_size", 4 * length), agents * min(horizon, 64))
    buffer = given.get("buffer_size", least)
    batch = min(max(batch, 2 ** int(math.log2(max(buffer // 8, 1)))), buffer)

    choices: Choices = {
        "hyperparameters": {
            "batch_size": batch,
            "buffer_size": buffer,
            "num_epoch": 2 if needs_encoder else 5,
            "learning_rate": round(1e-3 * slowdown, 6),
            "critic_learning_rate": round(
                (1e-3 if needs_encoder else 3e-3 if small else 2e-3) * slowdown, 6
            ),
            "beta": 0.015,
            "epsilon": 0.2,
            "lambd": 0.97,
            "learning_rate_schedule": "constant",
            "beta_schedule": "constant",
            "epsilon_schedule": "constant",
        },
        "network_settings": {
            "normalize": True,
            "hidden_units": width,
            "num_layers": 2,
        },
        "reward_signals": {"extrinsic": {"gamma": 0.995}},
        "time_horizon": horizon,
        "threaded": True,
    }
    if PPO_ONLY.keys() <= type(settings.hyperparameters).model_fields.keys():
        # Values teach an LSTM what to remember, and sharing convolutions halves their cost.
        has_convolutions = _encoder(spec) == {"vis_encode_type": "simple"}
        shared = bool(network.memory or has_convolutions) and not network.critic_only
        choices["hyperparameters"] |= PPO_ONLY | {"shared_critic": shared}
        if (spec.actions.continuous or has_convolutions) and not settings.self_play:
            # One update can move these policies far enough to lose their skill.
            choices["hyperparameters"]["target_kl"] = 0.2
    if spec.actions.continuous:
        deviation = FIRST_DEVIATION * (ACTION_SCALE if network.scale_actions else 1)
        choices["network_settings"]["initial_log_sigma"] = round(math.log(deviation), 2)
    choices["network_settings"] |= _encoder(spec)
    return choices


def choose_off_policy(settings: BehaviorSettings, game: Circumstances) -> Choices:
    """Choose for SAC."""
    spec, agents = game.spec, game.agents
    network, given = settings.network_settings, settings.hyperparameters.given()
    _, needs_encoder, large = _size(spec)
    length = network.sequence_length
    narrow = "hidden_units" in network.given() and max(network.widths) < WIDE
    gpu = game.gpu and (needs_encoder or not narrow)  # or else its updates stay on the CPU
    batch = min(max(512 if gpu else 128, 4 * length), given.get("buffer_size", math.inf))
    batch = given.get("batch_size", batch)
    ratio = given.get("replay_ratio") or (8 if needs_encoder else 32) * (8 if gpu else 1)
    period = given.get("steps_per_update", batch / ratio)
    step_bytes = 4 * (network.memory.memory_size if network.memory else 0) + 64
    step_bytes += sum(
        math.prod(sensor.shape) * (1 if sensor.dtype == "uint8" else 4)
        for sensor in spec.observations
    )
    # In self-play, old steps were played against opponents that are gone.
    most = MAX_REPLAY_STEPS // (20 if settings.self_play else 1)
    buffer = max(min(MAX_REPLAY_BYTES // step_bytes, most), batch)
    horizon = min(max(128 // agents, 4), 32)  # a step is learned from only once it is stored
    return {
        "hyperparameters": {
            "batch_size": batch,
            "buffer_size": buffer,
            "buffer_init_steps": 1000,
            "steps_per_update": period,
            "reward_signal_steps_per_update": 4 * period,
            "learning_rate": 1e-3,
            "tau": 0.03 if spec.actions.continuous else 0.01,
            "init_entcoef": 0.01,
            "save_replay_buffer": True,
        }
        | ({} if "steps_per_update" in given else {"replay_ratio": ratio}),
        "network_settings": {
            "normalize": True,
            "hidden_units": WIDE if gpu else 256 if large else 128,
            "num_layers": 2,
            "activation": "relu",
        }
        | _encoder(spec),
        "time_horizon": math.ceil(horizon / length) * length,
        "threaded": True,
    }


def _size(spec: "BehaviorSpec") -> tuple[int, bool, bool]:
    """Return the vector inputs, whether a sensor needs an encoder, and whether to be wide."""
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.kind == "vector")
    needs_encoder = any(sensor.kind != "vector" for sensor in spec.observations)
    return inputs, needs_encoder, inputs > 512 or spec.actions.continuous > 8


def _encoder(spec: "BehaviorSpec") -> Choices:
    sides = [min(sensor.shape[:2]) for sensor in spec.observations if sensor.kind == "image"]
    fits = min(sides, default=0) >= ENCODERS["simple"].smallest_side
    return {"vis_encode_type": "simple" if fits else "fully_connected"} if sides else {}


def apply_choices(section: S, choices: Choices) -> tuple[S, Choices]:
    """Fill in what the user left out. Return the settings, and the choices that were used."""
    filled: dict[str, Any] = {}
    used: Choices = {}
    for key, chosen in choices.items():
        if not isinstance(chosen, dict):
            if key not in section.given():
                filled[key] = tuple(chosen) if isinstance(chosen, list) else chosen
                used[key] = chosen
        elif (inner := getattr(section, key)) is not None:
            filled[key], used[key] = apply_choices(inner, chosen)
    return section.model_copy(update=filled), used


def describe_choices(choices: Choices) -> str:
    """List the choices that differ between games, as a config would have them."""
    flat = choices.get("hyperparameters", {}) | choices.get("network_settings", {}) | choices
    if "reason" in flat:
        flat["trainer_type"] += f" ({flat['reason']})"
    return ", ".join(f"{key} {flat[key]}" for key in _DESCRIBED if key in flat)
