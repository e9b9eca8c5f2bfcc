"""From data in today's layout to checked behaviors and environment parameters."""

from collections.abc import Collection
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from trainers.plugins import PluginError, TrainerPlugin, UncheckedSection
from trainers.settings.base import Section
from trainers.settings.behavior import BehaviorSettings, RewardSignals, expand_auto
from trainers.settings.diagnostics import Diagnostics, found
from trainers.settings.hints import nearest
from trainers.settings.keys import Data, renamed, trace, written
from trainers.settings.parameters import (
    EVERY_BEHAVIOR,
    Parameter,
    ParameterRange,
    ParameterSettings,
    WrittenSampler,
)
from trainers.settings.validation import InvalidSetting, invalid_settings

SWITCHED_OFF = {"strength": 0}
"""How a behavior drops a reward signal that it inherits, in words that ML-Agents accepts."""


def resolve_behaviors(
    data: Data, complete: Collection[str], diagnostics: Diagnostics
) -> tuple[BehaviorSettings | None, dict[str, BehaviorSettings]]:
    """Build the defaults, and each behavior over them unless it is `complete` as it stands."""
    default, has_default = None, data.get("default_settings") is not None
    users: dict[InvalidSetting, list[str]] = {}

    def build(name: str, section: Data, *, partial: bool = False) -> BehaviorSettings | None:
        section = diagnostics.without(section, "framework")
        behavior = diagnostics.build(BehaviorSettings, name, section, partial=partial)
        for invalid in invalid_settings(behavior) if behavior else ():
            users.setdefault(invalid, []).append(trace(section, invalid.path, name))
        return behavior

    if has_default:
        key = written(data, "default_settings")
        default = build(key, diagnostics.section(key, data[key]))
    behaviors = {}
    for name, value in data["behaviors"].items():
        section = diagnostics.section(name, value)
        inherits = has_default and name not in complete
        if inherits and default is not None:
            section = _over_defaults(default, section)
        elif inherits and isinstance(broken := data["default_settings"], dict):
            section = {key: broken[key] for key in broken if key == "trainer_type"} | section
        if behavior := build(name, section, partial=inherits and default is None):
            behaviors[str(name)] = behavior
    for (path, reason), (first, *others) in users.items():
        subject = "" if first == path[-1] else f"{'.'.join(path)}: "
        also = f" (and in {len(others)} more)" if others else ""
        diagnostics.warn(first, f"{subject}{reason}; training with it is refused{also}")
    return default, behaviors


def _over_defaults(default: BehaviorSettings, section: Data) -> Data:
    """Merge a behavior over the defaults, of which another trainer takes only what it can use."""
    name = str(section.get("trainer_type") or default.trainer_type)
    try:
        trainer = TrainerPlugin.find_if_allowed(name)
    except PluginError:  # building the behavior reports it
        trainer = None
    kind = trainer.settings if trainer else UncheckedSection
    if "hyperparameters" in section:
        key = written(section, "hyperparameters")
        section = section | {key: expand_auto(section[key])}
    if name != default.trainer_type:
        given = default.hyperparameters.model_dump(
            include=set(kind.model_fields), exclude_unset=True
        )
        if default.trainer_type == "auto":
            given["auto"] = True
        if not (trainer and trainer.choose) and default.auto:  # its inputs stay normalized
            given.pop("auto", None)
            network = {"normalize": True} | default.network_settings.given()
            normalized = default.network_settings.model_copy(update=network)
            default = default.model_copy(update={"network_settings": normalized})
        elif name == "auto":
            given = {}
        try:
            inherited = kind.model_validate(given)
        except ValidationError:  # the behavior may yet supply what a plug-in requires
            inherited = UncheckedSection(**given)
            section = section | {"hyperparameters": section.get("hyperparameters") or {}}
        default = default.model_copy(update={"hyperparameters": inherited})
    own, auto = section.get("hyperparameters"), default.auto
    if isinstance(own, dict):
        with suppress(ValidationError):  # building the behavior reports it
            auto = TypeAdapter(bool).validate_python(own.get("auto"))
    return _merge(default, section, auto)


def _merge(parent: Section, data: Data, given_only: bool) -> Data:
    """Deep-merge data over a section, whose derived values are by now fixed, as in ML-Agents.

    With `given_only`, what neither gives stays unset, for `auto` to choose.
    """
    inherited = dict(parent)
    merged = parent.given() if given_only else dict(inherited)
    merged = {key: value for key, value in merged.items() if key not in data}
    for key, value in data.items():
        below = inherited.get(key)
        if parent.leaves_unset(key, value):
            merged[key] = below if key in parent.model_fields_set or not given_only else None
        elif isinstance(parent, RewardSignals) and below is not None and value == SWITCHED_OFF:
            merged[key] = None
        elif isinstance(below, Section) and isinstance(value, dict):
            merged[key] = _merge(below, value, given_only)
        else:
            merged[key] = value
    return merged


def resolve_parameters(data: Data, diagnostics: Diagnostics) -> dict[str, Parameter]:
    """Build each environment parameter, and warn of gates that will never open."""
    parameters: dict[str, Parameter] = {}
    for name, entry in data["environment_parameters"].items():
        if entry is None:
            diagnostics.warn(name, "has no value, so the game keeps its own")
            continue
        if isinstance(entry, dict) and entry.keys() & {"easy", "hard"}:
            if span := diagnostics.build(ParameterRange, name, entry):
                parameters[str(name)] = span
                _check_behavior(span.behavior, trace(entry, ("behavior",), name), data, diagnostics)
            continue
        if not isinstance(entry, dict) or (
            "curriculum" not in entry and entry.keys() & WrittenSampler.model_fields
        ):
            entry = {"curriculum": [{"name": str(name), renamed(name, "value"): entry}]}
        if parameter := diagnostics.build(ParameterSettings, name, entry):
            parameters[str(name)] = parameter
            _check_gates(name, entry, parameter, data, diagnostics)
    return parameters


def _check_gates(
    name: str, entry: Data, parameter: ParameterSettings, data: Data, diagnostics: Diagnostics
) -> None:
    checked: set[str] = set()
    for index, lesson in enumerate(parameter.curriculum):
        if (gate := lesson.completion_criteria) is None:
            continue
        path = ("curriculum", index, "completion_criteria")
        if index == len(parameter.curriculum) - 1:
            diagnostics.warn(
                trace(entry, path, name), "the last lesson never ends, so this is ignored"
            )
        if gate.behavior not in checked:
            checked.add(gate.behavior)
            _check_behavior(
                gate.behavior, trace(entry, (*path, "behavior"), name), data, diagnostics
            )


def _check_behavior(behavior: str, key: str, data: Data, diagnostics: Diagnostics) -> None:
    if (behaviors := data["behaviors"]) and behavior not in {*behaviors, EVERY_BEHAVIOR}:
        diagnostics.warn(
            key,
            f"the config has no such behavior, {found(behavior)}, and the lesson ends "
            f"only if the game has; {nearest(behavior, behaviors)}",
        )
