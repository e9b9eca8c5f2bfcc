"""The protocol's message classes. Import this module before anything in `mlagents_envs`.

The generated modules of `mlagents-envs` 0.28.0 do not import on protobuf 4 or later, but each
holds its schema as a serialized descriptor. This module builds the classes from those and puts
them in the generated modules' place, which also makes the rest of `mlagents_envs` importable.

The classes named `...View` are other schemas for the same bytes, under which protobuf's C parser
does the bulk work. They rest on two rules of the wire format. A packed array and a nested message
can both be read as plain bytes, so no float becomes a Python number. And when a singular message
occurs many times the parser merges the occurrences, so reading a behavior's entries as one entry
gathers all their observations into one list.
"""

import ast
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from mlagents_envs import communicator_objects

SERVICE = "communicator_objects.UnityToExternalProto"
METHOD = "Exchange"
API_VERSION = "1.5.0"
# An image's dimension properties, in which 2 marks the two spatial axes.
CHANNELS_FIRST, CHANNELS_LAST = (1, 2, 2), (2, 2, 1)

_POOL, _VIEW_POOL = descriptor_pool.DescriptorPool(), descriptor_pool.DescriptorPool()
_DESCRIPTOR_LITERAL = re.compile(r"serialized_pb=(?:_b\(|b)('.*')")
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    bool: _Field.TYPE_BOOL,
    bytes: _Field.TYPE_BYTES,
    float: _Field.TYPE_FLOAT,
    int: _Field.TYPE_INT32,
}


@cache
def _load(source: Path) -> None:
    """Stand in for one generated module, after the modules that it depends on."""
    module = ModuleType(f"{communicator_objects.__name__}.{source.stem}")
    [literal] = _DESCRIPTOR_LITERAL.findall(source.read_text(encoding="utf-8"))
    serialized = ast.literal_eval(f"b{literal}")
    for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        _load(source.with_name(f"{Path(dependency).stem}_pb2.py"))

    file = _POOL.AddSerializedFile(serialized)
    names = vars(module)
    names["DESCRIPTOR"] = file
    for name, message in file.message_types_by_name.items():
        names[name] = message_factory.GetMessageClass(message)
    for enum in file.enum_types_by_name.values():
        names.update({value.name: value.number for value in enum.values})
    sys.modules[module.__name__] = module
    setattr(communicator_objects, source.stem, module)


def _message(name: str) -> Any:
    descriptor = _POOL.FindMessageTypeByName(f"communicator_objects.{name}")
    return message_factory.GetMessageClass(descriptor)


for _source in Path(communicator_objects.__file__).parent.glob("*_pb2.py"):
    _load(_source)

ActionSpecProto = _message("ActionSpecProto")
AgentActionProto = _message("AgentActionProto")
AgentInfoActionPairProto = _message("AgentInfoActionPairProto")
AgentInfoProto = _message("AgentInfoProto")
BrainParametersProto = _message("BrainParametersProto")
DemonstrationMetaProto = _message("DemonstrationMetaProto")
ObservationProto = _message("ObservationProto")
UnityMessageProto = _message("UnityMessageProto")
UnityRLCapabilitiesProto = _message("UnityRLCapabilitiesProto")
UnityRLInitializationInputProto = _message("UnityRLInitializationInputProto")
UnityRLInitializationOutputProto = _message("UnityRLInitializationOutputProto")
UnityRLInputProto = _message("UnityRLInputProto")
UnityRLOutputProto = _message("UnityRLOutputProto")

STEP, RESET, QUIT = range(3)  # UnityRLInputProto.command
NONE, PNG = range(2)  # ObservationProto.compression_type
DEFAULT, GOAL_SIGNAL = range(2)  # ObservationProto.observation_type
DISCRETE, CONTINUOUS = range(2)  # BrainParametersProto.vector_action_space_type_deprecated
OK, CLOSING = 200, 400  # HeaderProto.status


def _view(name: str, /, **fields: tuple[int, Any]) -> Any:
    """Make a message class. A field is (number, type), with the type in a list if it repeats."""
    file = descriptor_pb2.FileDescriptorProto(name=name)
    message = file.message_type.add(name=name)
    for key, (number, kind) in fields.items():
        field = message.field.add(name=key, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, [kind] = _Field.LABEL_REPEATED, kind
        field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
        if kind not in _SCALARS:
            field.type_name = kind.DESCRIPTOR.name
            file.dependency.append(kind.DESCRIPTOR.name)
    added = _VIEW_POOL.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name[name])


# UnityMessageProto, down to each behavior's list of entries.
_Behavior = _view("Behavior", name=(1, bytes), entries=(2, bytes))
_Step = _view("Step", behaviors=(2, [_Behavior]), side_channel=(3, bytes))
_Output = _view("Output", step=(1, _Step), initialization=(2, bytes))
RequestView = _view("Request", header=(1, _view("Header", status=(1, int))), output=(2, _Output))

# A list of AgentInfoProto, without the observations.
_Entry = _view(
    "Entry",
    reward=(7, float),
    done=(8, bool),
    interrupted=(9, bool),
    id=(10, int),
    forbidden=(11, bytes),
    group=(14, int),
    group_reward=(15, float),
)
EntriesView = _view("Entries", each=(1, [_Entry]))

# The same list, as the observations of its first entry, then those of its second, and so on.
# A zero is never written, so `group` is 0 only if it is for every entry.
_MergedEntry = _view("MergedEntry", observations=(13, [bytes]), group=(14, int))
MergedView = _view("Merged", entry=(1, _MergedEntry))

# The same list, with each entry's observations apart.
GroupedView = _view("Grouped", each=(1, [_view("GroupedEntry", observations=(13, [bytes]))]))

# ObservationProto.
ObservationView = _view(
    "Observation",
    shape=(1, [int]),
    compression=(2, int),
    png=(3, bytes),
    floats=(4, _view("Floats", packed=(1, bytes))),
    mapping=(5, [int]),
    properties=(6, [int]),
    type=(7, int),
    name=(8, bytes),
)
