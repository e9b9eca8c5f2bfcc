"""Keeping secret-looking `env_args` out of records and configs, and in one private file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from trainers.runs.storage import write_atomically
from trainers.settings.dump import dump_settings
from trainers.settings.run import RunSettings
from trainers.settings.secrets import DISTINCTIVE, SECRETS, SECRETS_FILE, Secrets

_KEY = "env_args"
_TYPED = re.compile(rf"^--env-(?:a|=|$)|{_KEY}")  # the option may be abbreviated
_PROSE = ("reason", "error", "comment")


def store_secrets(folder: Path, secrets: Secrets) -> None:
    """Write the real values where only their owner can read them, and git ignores them."""
    if secrets.values != Secrets.read(folder).values:
        (folder / SECRETS).mkdir(mode=0o700, exist_ok=True)
        write_atomically(folder / SECRETS / ".gitignore", b"*\n")
        write_atomically(folder / SECRETS_FILE, json.dumps(secrets.values).encode())


def masked_record(data: Any, secrets: Secrets) -> Any:
    """Return a record's JSON with placeholders in its arguments, commands and messages."""
    return _in_text(_in_arguments(data, secrets, inside=False), secrets)


def masked_yaml(settings: RunSettings, secrets: Secrets) -> str:
    """Return the settings as a config, with placeholders in `env_args`."""
    if words := settings.env_settings.env_args:
        settings = settings.changed("env_settings", env_args=tuple(secrets.hide_arguments(words)))
    return dump_settings(settings)


def masked_copy(file: Path, secrets: Secrets) -> bytes:
    """Read a config with placeholders in its `env_args`, and every other byte as it is."""
    content = file.read_bytes()
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
        root = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)  # JSON may have tabs
    except (UnicodeError, yaml.YAMLError):
        return content
    lists = [each for section in _under(root, "env_settings") for each in _under(section, _KEY)]
    edits = {}
    for each in lists:
        nodes = each.value if isinstance(each, yaml.SequenceNode) else [each]
        nodes = [node for node in nodes if isinstance(node, yaml.ScalarNode)]
        real = Secrets.around(file).reveal([node.value for node in nodes])
        for node, word in zip(nodes, secrets.hide_arguments(real), strict=True):
            if word != node.value:
                edits[node.start_mark.index, node.end_mark.index] = word
    for (start, end), word in sorted(edits.items(), reverse=True):
        kept = re.fullmatch(r"(&\S+\s+)?.*?(\s*)", text[start:end], re.DOTALL)
        anchor, ending = kept.groups("") if kept else ("", "")
        text = f"{text[:start]}{anchor}{json.dumps(word, ensure_ascii=False)}{ending}{text[end:]}"
    return text.encode(encoding) if edits else content


def mask_log(log: Path, secrets: Secrets) -> None:
    """Put placeholders in a closed log, which may quote the game's arguments."""
    numbered = [(n, each) for n, each in enumerate(secrets.values, 1) if len(each) >= DISTINCTIVE]
    masked = content = log.read_bytes() if numbered else b""
    for number, value in sorted(numbered, key=lambda each: -len(each[1])):
        masked = masked.replace(value.encode(errors="replace"), b"<secret-%d>" % number)
    if masked != content:
        write_atomically(log, masked)


def _under(node: yaml.Node | None, key: str) -> Iterator[yaml.Node]:
    """Find a mapping's values for a key, those that it merges in included."""
    for name, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if name.value == key:
            yield value
        elif name.value == "<<":
            for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                yield from _under(merged, key)


def _in_arguments(data: Any, secrets: Secrets, *, inside: bool) -> Any:
    """Mask what lies under a key, or beside an override's path, that names `env_args`."""
    if isinstance(data, dict):
        return {
            key: _in_arguments(value, secrets, inside=inside or _KEY in key)
            for key, value in data.items()
        }
    if not isinstance(data, list | tuple):
        return secrets.hide_arguments([data])[0] if inside and isinstance(data, str) else data
    if inside and not any(isinstance(item, list | tuple | dict) for item in data):  # the words
        words = secrets.hide_arguments([str(item) for item in data])
        return [item if word == str(item) else word for item, word in zip(data, words, strict=True)]
    inside |= len(data) == 2 and isinstance(data[0], list | tuple) and _KEY in data[0]
    return [_in_arguments(item, secrets, inside=inside) for item in data]


def _in_text(data: Any, secrets: Secrets, key: str = "") -> Any:
    if isinstance(data, dict):
        return {name: _in_text(value, secrets, name) for name, value in data.items()}
    if key == "command" and isinstance(data, list):
        start = next((at for at, word in enumerate(data) if _TYPED.search(word)), len(data))
        return [*data[:start], *map(secrets.hide_in, secrets.hide_arguments(data[start:]))]
    if isinstance(data, list):
        return [_in_text(item, secrets) for item in data]
    return secrets.hide_in(data) if key in _PROSE and isinstance(data, str) else data
