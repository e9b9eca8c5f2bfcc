"""The command line's options that stand for a setting."""

import re

# What each option sets, and the type of its value.
OPTIONS: dict[str, tuple[str, type]] = {
    "--lesson": ("checkpoint_settings.lesson", int),
    "--deterministic": ("behaviors.*.network_settings.deterministic", bool),
    "--run-id": ("checkpoint_settings.run_id", str),
    "--results-dir": ("checkpoint_settings.results_dir", str),
    "--resume": ("checkpoint_settings.resume", bool),
    "--load": ("checkpoint_settings.resume", bool),
    "--force": ("checkpoint_settings.force", bool),
    "--initialize-from": ("checkpoint_settings.initialize_from", str),
    "--inference": ("checkpoint_settings.inference", bool),
    "--comment": ("checkpoint_settings.comment", str),
    "--require-clean": ("checkpoint_settings.require_clean", bool),
    "--save-freq": ("behaviors.*.checkpoint_interval", int),
    "--keep-checkpoints": ("behaviors.*.keep_checkpoints", int),
    "--torch-device": ("torch_settings.device", str),
    "--env-args": ("env_settings.env_args", list),
    "--seed": ("env_settings.seed", int),
    "--num-envs": ("env_settings.num_envs", int),
    "--workers": ("env_settings.workers", int),
    "--ray-address": ("env_settings.ray_address", str),
    "--num-areas": ("env_settings.num_areas", int),
    "--base-port": ("env_settings.base_port", int),
    "--timeout-wait": ("env_settings.timeout_wait", float),
    "--max-lifetime-restarts": ("env_settings.max_lifetime_restarts", int),
    "--restarts-rate-limit-n": ("env_settings.restarts_rate_limit_n", int),
    "--restarts-rate-limit-period-s": ("env_settings.restarts_rate_limit_period_s", float),
    "--time-scale": ("engine_settings.time_scale", float),
    "--width": ("engine_settings.width", int),
    "--height": ("engine_settings.height", int),
    "--quality-level": ("engine_settings.quality_level", int),
    "--target-frame-rate": ("engine_settings.target_frame_rate", int),
    "--capture-frame-rate": ("engine_settings.capture_frame_rate", int),
    "--no-graphics": ("engine_settings.no_graphics", bool),
    "--no-graphics-monitor": ("engine_settings.no_graphics_monitor", bool),
    "--debug": ("debug", bool),
}
_OTHERS = {
    "--env": "env_settings.env_path",
    "--model": "checkpoint_settings.models",
    "--set": "overrides",
    **{f"--{name}": name for name in ("config", "curriculum", "sampler", "checkpoint", "package")},
}


def in_python_terms(message: str) -> str:
    """Replace each option in a message by its setting, or by its argument in the Python API."""
    names = {option: key for option, (key, _) in OPTIONS.items()} | _OTHERS
    return re.sub(r"(?<![\w'\"-])--[a-z-]+", lambda found: names.get(found[0], found[0]), message)
