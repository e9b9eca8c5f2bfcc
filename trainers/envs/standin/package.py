"""What differs on the wire between releases of `com.unity.ml-agents`."""

import re

# The first package of each API version, and the capabilities that it brought.
_APIS = {
    (1, 0): ("1.0.0", ["baseRLCapabilities"]),
    (1, 4): ("1.1.0", ["concatenatedPngObservations"]),
    (1, 5): ("1.2.0", ["compressedChannelMapping"]),
    (1, 7): ("1.3.0", ["hybridActions"]),
    (1, 8): ("1.4.0", ["trainingAnalytics"]),
    (1, 9): ("1.5.0", ["variableLengthObservation", "multiAgentGroups"]),
}
NONE, TRANSLATIONAL, VARIABLE_SIZE = 1, 2, 4  # dimension properties


class Package:
    """One release, named by its version, such as `3.0.0` or `1.9.1-preview`."""

    def __init__(self, version: str) -> None:
        parts = re.fullmatch(r"([1-9]\d*)\.(\d+)\.(\d+)(-[\w.]+)?", version)
        if not parts:
            raise ValueError(version)
        self.version = version
        self._number = number = tuple(map(int, parts.groups()[:3]))
        apis = [api for first, api in _APIS.items() if number >= first]
        self.api_version = apis[-1][0]
        self.capabilities = [name for _, names in apis for name in names]
        self.has_samplers = number >= (1, 2)
        self.has_hybrid_actions = number >= (1, 7)
        self.names_sensors = self.has_groups = number >= (1, 9)
        self.has_goals = number >= (2,)
        self.floats_are_channels_first = number >= (4, 0, 1)

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the declared shape of a vector, or of an image (height, width, channels)."""
        return (shape[-1], *shape[:-1]) if self._number >= (3,) else shape

    def dimension_properties(self, rank: int) -> tuple[int, ...]:
        """Return the dimension properties of a vector, a buffer sensor or a camera, by rank."""
        if rank == 2:
            return VARIABLE_SIZE, NONE
        if rank == 1:
            return (NONE,) if self._number >= (2,) else ()
        return self.shape((TRANSLATIONAL, TRANSLATIONAL, NONE)) if self._number >= (1, 8) else ()
