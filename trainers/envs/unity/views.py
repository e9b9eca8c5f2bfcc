"""Other schemas for the player's bytes, under which protobuf's C parser does the bulk work.

They rest on two rules of the wire format. A packed array and a nested message can both be read
as plain bytes, so no float becomes a Python number. And when a singular message occurs many
times the parser merges the occurrences, so reading a behavior's entries as one entry gathers
all their observations into one list.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_POOL = descriptor_pool.DescriptorPool()
_SCALARS = {
    bool: _Field.TYPE_BOOL,
    bytes: _Field.TYPE_BYTES,
    float: _Field.TYPE_FLOAT,
    int: _Field.TYPE_INT32,
}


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
    added = _POOL.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name[name])


# UnityMessageProto, down to each behavior's list of entries.
_Behavior = _view("Behavior", name=(1, bytes), entries=(2, bytes))
_Step = _view("Step", behaviors=(2, [_Behavior]), side_channel=(3, bytes))
_Output = _view("Output", step=(1, _Step), initialization=(2, bytes))
Request = _view("Request", header=(1, _view("Header", status=(1, int))), output=(2, _Output))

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
Entries = _view("Entries", each=(1, [_Entry]))

# The same list, as the observations of its first entry, then those of its second, and so on.
# A zero is never written, so `group` is 0 only if it is for every entry.
_MergedEntry = _view("MergedEntry", observations=(13, [bytes]), group=(14, int))
Merged = _view("Merged", entry=(1, _MergedEntry))

# The same list, with each entry's observations apart.
Grouped = _view("Grouped", each=(1, [_view("GroupedEntry", observations=(13, [bytes]))]))

# ObservationProto.
Observation = _view(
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
