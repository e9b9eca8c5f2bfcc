"""The Stable-Baselines3 half of versus_sb3.py, which runs this in the peer's own Python.

It takes one of our behaviors' settings as JSON, and prints the training time and final reward.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

ACTIVATIONS = {
    "tanh": torch.nn.Tanh,
    "relu": torch.nn.ReLU,
    "leaky_relu": torch.nn.LeakyReLU,
    "swish": torch.nn.SiLU,
}


def schedule(kind: str, start: float, floor: float) -> float | Callable[[float], float]:
    """Match one of our schedules."""
    if kind == "constant":
        return start
    return lambda remaining: floor + (start - floor) * max(remaining, 0)


def main() -> None:
    """Train once."""
    job = json.loads(sys.argv[1])
    behavior = job["behavior"]
    ppo, network = behavior["hyperparameters"], behavior["network_settings"]
    gamma = behavior["reward_signals"]["extrinsic"]["gamma"]
    torch.set_num_threads(job["threads"])

    env = make_vec_env(job["task"], job["num_envs"], job["seed"])
    if network["normalize"] or ppo["normalize_rewards"]:
        env = VecNormalize(
            env, norm_obs=network["normalize"], norm_reward=ppo["normalize_rewards"], gamma=gamma
        )
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=schedule(ppo["learning_rate_schedule"], ppo["learning_rate"], 1e-10),
        n_steps=ppo["buffer_size"] // job["num_envs"],
        batch_size=ppo["batch_size"],
        n_epochs=ppo["num_epoch"],
        gamma=gamma,
        gae_lambda=ppo["lambd"],
        clip_range=schedule(ppo["epsilon_schedule"], ppo["epsilon"], 0.1),
        ent_coef=ppo["beta"],
        max_grad_norm=ppo["max_grad_norm"] or float("inf"),
        target_kl=ppo["target_kl"],
        policy_kwargs={
            "net_arch": job["widths"],
            "activation_fn": ACTIVATIONS[network["activation"]],
            "log_std_init": network["initial_log_sigma"],
        },
        seed=job["seed"],
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(behavior["max_steps"])
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, statistics.mean(episode["r"] for episode in model.ep_info_buffer)]))


if __name__ == "__main__":
    main()
