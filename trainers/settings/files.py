"""YAML and JSON files as plain data. Nothing in a file is ever run or imported."""

import json
import re
from pathlib import Path

import yaml
from yaml.constructor import SafeConstructor
from yaml.reader import ReaderError

from trainers.errors import SettingsError
from trainers.settings.diagnostics import Data, Diagnostics, Key, found

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
# As ML-Agents 0.25 wrote `behaviors` into a run's configuration.yaml.
_PYTHON_DICT = re.compile(rf"{_TAG}python/object/apply:[\w.]*(DefaultTrainerDict|defaultdict)")
_CONSTRUCTED = {_TAG + name for name in ("null", "bool", "int", "float")}
_AS_TEXT = {_TAG + name for name in ("str", "timestamp", "value")}
_FREE_TEXT = {
    ("env_settings", "env_args"),
    *(("checkpoint_settings", key) for key in ("run_id", "initialize_from", "comment")),
}
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NO_BREAK = "\xa0\u2007\u202f"  # they come with text copied from a web page
_MISREAD_SPACE = re.compile(f"^ *[{_NO_BREAK}]|^[^#'\"]*:[{_NO_BREAK}]")
_NOT_A_SPACE = "a no-break space, which YAML does not count as a space; type an ordinary one"
_CONFLICT = re.compile(rb"^(<{7}|>{7})(\s|$)", re.MULTILINE)


def read_file(path: Path, diagnostics: Diagnostics) -> Data:
    """Read a file's top-level mapping. One that cannot be read is reported, and is empty."""
    try:
        content = _read_utf8(path)
        if path.suffix.lower() == ".json":
            data = _parse_json(content, str(path), diagnostics)
        else:
            data = parse_yaml(content, str(path), diagnostics)
    except SettingsError as error:
        diagnostics.errors[str(error)] = None
        return {}
    if data is None:
        diagnostics.error(str(path), "the file is empty")
    return diagnostics.section(str(path), data)


def _read_utf8(path: Path) -> bytes:
    """Read a file as UTF-8 with no byte-order mark, whichever Unicode form it was saved in."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise SettingsError(f"{path}: larger than the limit of 1 MB")
    try:
        content = content.decode(json.detect_encoding(content)).encode()
    except UnicodeDecodeError as error:
        line = _line_at(error.object, error.start)
        raise SettingsError(f"{path}:{line}: not UTF-8 text; save it as UTF-8") from error
    if marker := _CONFLICT.search(content):
        line = _line_at(content, marker.start())
        raise SettingsError(f"{path}:{line}: git conflict marker; finish the merge first")
    return content


def _line_at(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def _parse_json(content: bytes, source: str, diagnostics: Diagnostics) -> object:
    def locate(value: object, path: tuple[str, ...]) -> object:
        if len(path) > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, list):
            return [locate(item, (*path, str(index))) for index, item in enumerate(value)]
        if not isinstance(value, tuple):
            return value
        data: Data = {}
        for name, item in value:
            key = Key(name, source, (*path, name))
            _add(data, key, locate(item, key.path), diagnostics)
        return data

    try:
        return locate(json.loads(content, object_pairs_hook=tuple), ())
    except json.JSONDecodeError as error:
        text = error.doc.split("\n")[error.lineno - 1].strip()
        raise SettingsError(
            f"{source}:{error.lineno}: not valid JSON: {error.msg}, {found(text)}"
        ) from error
    except RecursionError as error:
        raise SettingsError(f"{source}: {_TOO_DEEP}") from error
    except ValueError as error:
        raise SettingsError(f"{source}: holds a number with too many digits") from error


def _add(data: Data, key: Key, value: object, diagnostics: Diagnostics) -> None:
    if key in data:
        diagnostics.warn(key, f"repeated key; this one wins, {found(value)}")
        del data[key]
    data[key] = value


def parse_yaml(content: bytes, source: str, diagnostics: Diagnostics) -> object:
    """Parse one YAML document, within the limits. Raises `SettingsError` if it is broken."""
    try:
        _check_size(content, source)
        root = yaml.compose(content, yaml.CSafeLoader)
    except ReaderError as error:
        line = _line_at(content, error.position)
        raise SettingsError(f"{source}:{line}: not valid YAML: {error.reason}") from error
    except yaml.MarkedYAMLError as error:
        raise SettingsError(_broken(error, content, source)) from error
    return None if root is None else _Builder(source, diagnostics).value(root, (), 0)


def _check_size(content: bytes, source: str) -> None:
    """Measure the document with its aliases expanded, before anything is built from it."""
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = count - before
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.AliasEvent) and event.anchor in dict(opened):
            raise SettingsError(f"{source}: the alias *{event.anchor} is inside its own anchor")
        count += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise SettingsError(f"{source}: {_TOO_DEEP}")
        if count > MAX_VALUES:
            raise SettingsError(
                f"{source}: more than {MAX_VALUES:,} keys and values once aliases are expanded"
            )


def _broken(error: yaml.MarkedYAMLError, content: bytes, source: str) -> str:
    """Return the line and cause of a syntax error, with advice on the usual ones."""
    line = error.problem_mark.line if error.problem_mark else 0
    cause = str(error.problem)
    if error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    lines = content.decode().split("\n")
    for number, one in enumerate(lines[: line + 1], 1):
        if _MISREAD_SPACE.search(one):
            return f"{source}:{number}: {_NOT_A_SPACE}, {found(one.strip(' '))}"
    text = "".join(lines[line : line + 1]).strip(" \r")
    cause += f", {found(text)}"
    if text.startswith("\t"):
        cause += "; indent with spaces, not tabs"
    elif any("\xa0" in one for one in lines[max(line - 1, 0) : line + 1]):
        cause += "; replace the no-break space on this line or the one before"
    elif error.context == "while parsing a quoted scalar" and "\\" in text:
        cause += "; put a path with backslashes in single quotes"
    return f"{source}:{line + 1}: not valid YAML: {cause}"


class _Builder:
    """Turns YAML nodes into dicts, lists and scalars, giving every alias its own copy."""

    def __init__(self, source: str, diagnostics: Diagnostics) -> None:
        self._source = source
        self._diagnostics = diagnostics
        self._scalars = SafeConstructor()

    def value(self, node: yaml.Node, path: tuple[str, ...], depth: int) -> object:
        if depth > MAX_DEPTH:
            raise SettingsError(f"{self._at(node)}: {_TOO_DEEP} once aliases are expanded")
        if isinstance(node, yaml.MappingNode) and node.tag == _TAG + "map":
            return self._mapping(node, path, depth + 1)
        if _PYTHON_DICT.fullmatch(node.tag):  # its items are data, and its constructor is ignored
            fields = node.value if isinstance(node, yaml.MappingNode) else ()
            kept = [item for name, item in fields if name.value == "dictitems"]
            return self.value(kept[0], path, depth + 1) if kept else {}
        if isinstance(node, yaml.SequenceNode) and node.tag == _TAG + "seq":
            items = enumerate(node.value)
            return [self.value(item, (*path, str(index)), depth + 1) for index, item in items]
        if isinstance(node, yaml.ScalarNode) and node.tag in _AS_TEXT:
            return self._text(node)
        if isinstance(node, yaml.ScalarNode) and node.tag in _CONSTRUCTED:
            try:
                value = self._scalars.construct_object(node)
            except (ValueError, LookupError):  # such as `0x_`; the setting it is for will object
                return node.value
            if path[:2] in _FREE_TEXT and value is not None and str(value) != node.value:
                message = f"YAML reads {node.value} as {value}; put it in quotes to keep it"
                self._diagnostics.warn(Key(path[1], self._at(node), path), message)
            return value
        raise SettingsError(f"{self._at(node)}: the tag {node.tag!r} is not plain data")

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...], depth: int) -> Data:
        merged: Data = {}
        own: Data = {}
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise SettingsError(f"{self._at(name)}: a key should be a name")
            if name.tag == _TAG + "merge":
                parents = item.value if isinstance(item, yaml.SequenceNode) else [item]
                for parent in reversed(parents):
                    merged |= self._diagnostics.section(
                        self._at(name), self.value(parent, path, depth)
                    )
            else:
                text = self._text(name, is_key=True)
                key = Key(text, self._at(name), (*path, text))
                _add(own, key, self.value(item, key.path, depth), self._diagnostics)
        return {key: value for key, value in merged.items() if key not in own} | own

    def _text(self, node: yaml.ScalarNode, *, is_key: bool = False) -> str:
        """Return text, without no-break spaces around it unless it is quoted."""
        text: str = node.value
        if node.style:
            return text
        if _MISREAD_SPACE.search(text if is_key else text.lstrip(_NO_BREAK)):
            raise SettingsError(f"{self._at(node)}: {_NOT_A_SPACE}, {found(text)}")
        return text.strip(f" {_NO_BREAK}")

    def _at(self, node: yaml.Node) -> str:
        return f"{self._source}:{node.start_mark.line + 1}"
