"""The protocol's message classes. Import this module before anything in `mlagents_envs`.

The generated modules of `mlagents-envs` 0.28.0 do not import on protobuf 4 or later, but each
holds its schema as a serialized descriptor. This module builds the classes from those and puts
them in the generated modules' place, which also makes the rest of `mlagents_envs` importable.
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

_POOL = descriptor_pool.DescriptorPool()
_DESCRIPTOR_LITERAL = re.compile(r"serialized_pb=(?:_b\(|b)('.*')")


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
