"""Recognizing Unity's ray sensors, whose layout the game does not send."""

import numpy as np

from trainers.specs import Array, ObservationSpec


def ray_layout(sensor: ObservationSpec, readings: Array) -> Array | None:
    """Return a ray sensor's indices [stack, rays, tags + 2], or None if it is not one.

    A sensor has an odd number of rays. Each is a flag for each detectable tag, a flag for a miss,
    and the distance as a share of the ray's length. The number of tags is the least that fits
    the readings [N, size], in which some ray must have hit.
    """
    if sensor.kind != "vector" or "VectorSensor" in sensor.name:
        return None
    size = sensor.shape[0] // sensor.stack
    for count in reversed(range(1, size // 2 + 1, 2)):
        if size % count:
            continue
        layout = np.arange(sensor.shape[0]).reshape(sensor.stack, count, -1)
        rays = readings[:, layout[-1]]
        flags, missed, distances = rays[..., :-1], rays[..., -2] == 1, rays[..., -1]
        if (
            ("ray" in sensor.name.lower() or (count > 1 and missed.any()))  # it can be renamed
            and np.isin(flags, (0, 1)).all()
            and (flags.sum(-1) <= 1).all()
            and (distances[missed] == 1).all()
            and ((distances >= 0) & (distances <= 1)).all()
            and distances.any(0).all()
            and (distances % 1).any()
        ):
            return layout
    return None
