"""Boxes that slide and collide, and sphere casts against them, compiled by numba.

An arena is a table `b` with a row for each box. Row 0 is the agent, the only box that turns. A step
goes in the order seen in Unity's recordings: push, gravity, drag, friction, contacts, then motion.
"""

from math import cos, hypot, sin, sqrt

import numpy as np
from numba import njit

from trainers.specs import Array

compiled = njit(fastmath=True, error_model="numpy", cache=True)

DT, SKIN = 0.02, 0.02
SIDE_GRIP = 1.2  # Unity's friction of 0.6 acts twice over between boxes
RAY_RADIUS, RAY_LENGTH = 0.5, 12.0
# A box's columns. GRIP is on what is under it. TRIGGER is 1 + the row whose touch it reports.
X, Y, Z, HX, HY, HZ, TAG, INVERSE_MASS, DRAG, GRIP, TRIGGER, VX, VY, VZ = range(14)
# The rest of an arena's state. INVERSE_INERTIA is the agent's: 0 where contacts cannot turn it.
YAW, SPIN, INVERSE_INERTIA, GRAVITY, FLOOR = range(5)


@compiled
def _overlap(b: Array, i: int, j: int, c: float, s: float) -> tuple[float, ...]:
    """Return the depth, the direction that frees i, and the lever on i. (c, s) is i's heading."""
    dx, dz, wide = b[i, X] - b[j, X], b[i, Z] - b[j, Z], abs(c) + abs(s)
    depth, nx, nz = b[i, HX] * wide + b[j, HX] - abs(dx), 1.0 if dx > 0 else -1.0, 0.0
    other = b[i, HZ] * wide + b[j, HZ] - abs(dz)
    if other < depth:
        depth, nx, nz = other, 0.0, 1.0 if dz > 0 else -1.0
    if i:
        return depth, nx, nz, 0.0, 0.0
    ahead, right = -0.5 * np.sign(nx * s + nz * c), -0.5 * np.sign(nx * c - nz * s)
    rx, rz = ahead * s + right * c, ahead * c - right * s
    for ax, az in ((s, c), (c, -s)):
        along = dx * ax + dz * az
        other = 0.5 + b[j, HX] * abs(ax) + b[j, HZ] * abs(az) - abs(along)
        if other < depth - 1e-6:
            depth, nx, nz = other, ax * np.sign(along), az * np.sign(along)
            rx, rz = b[j, HX] * np.sign(nx) - dx, b[j, HZ] * np.sign(nz) - dz
    return depth, nx, nz, min(0.7, max(-0.7, rx)), min(0.7, max(-0.7, rz))


@compiled
def _settle(b: Array, state: Array, i: int, contacts: Array, count: int) -> tuple[int, int]:
    """Drop box i onto what is under it, and add what it meets sideways to `contacts`.

    Returns the number of contacts, and the row of a trigger that was touched, or 0.
    """
    b[i, VY] -= state[GRAVITY] * DT
    for axis in (VX, VY, VZ):
        b[i, axis] *= 1 - b[i, DRAG] * DT
    c, s = (cos(state[YAW]), sin(state[YAW])) if i == 0 else (1.0, 0.0)
    x, y, z, reach = b[i, X], b[i, Y], b[i, Z], b[i, HX] * (abs(c) + abs(s)) + SKIN
    bottom, fall = y - b[i, HY], max(0.0, -b[i, VY] * DT)
    floor, under, touched = state[FLOOR], -1, 0
    for j in range(len(b)):
        if abs(x - b[j, X]) > reach + b[j, HX] or abs(z - b[j, Z]) > reach + b[j, HZ] or j == i:
            continue
        top = b[j, Y] + b[j, HY]
        if top < bottom - fall - SKIN or b[j, Y] - b[j, HY] > y + b[i, HY] - 0.2:
            continue
        depth, nx, nz, rx, rz = _overlap(b, i, j, c, s)
        if depth < -SKIN:
            continue
        if b[j, TRIGGER] == i + 1:
            touched = j
        if top <= bottom + 0.2:
            if depth > 0 and top > floor - 0.05:
                floor, under = max(floor, top), j
        elif j > i or not b[j, INVERSE_MASS]:
            contacts[count] = (float(i), float(j), depth, nx, nz, rx, rz, 0.0, 0.0)
            count += 1
    press = min(0.0, floor - bottom) / DT - b[i, VY]
    if press > 0:
        b[i, VY] += press
        b[i, Y] += max(0.0, floor - bottom)
        vx, vz = b[i, VX], b[i, VZ]
        if under >= 0:
            vx, vz = vx - b[under, VX], vz - b[under, VZ]
        friction, speed = b[i, GRIP] * press, hypot(vx, vz) + 1e-12
        b[i, VX] -= min(1.0, friction / speed) * vx
        b[i, VZ] -= min(1.0, friction / speed) * vz
        if i == 0:
            state[SPIN] *= max(0.0, 1 - 3 * friction / hypot(speed, 0.7 * state[SPIN]))
    return count, touched


@compiled
def _push_apart(b: Array, state: Array, contact: Array) -> None:
    """Correct a contact's impulses along its normal and across it, which it keeps at 7 and 8."""
    i, j, nx, nz = int(contact[0]), int(contact[1]), contact[3], contact[4]
    inverse_inertia = state[INVERSE_INERTIA] if i == 0 else 0.0
    for column, ax, az in ((7, nx, nz), (8, nz, -nx)):
        lever = contact[6] * ax - contact[5] * az
        speed = (b[i, VX] - b[j, VX]) * ax + (b[i, VZ] - b[j, VZ]) * az + state[SPIN] * lever
        speed += max(0.0, -contact[2]) / DT if column == 7 else 0.0
        mobility = b[i, INVERSE_MASS] + b[j, INVERSE_MASS] + inverse_inertia * lever * lever
        total, limit = contact[column] - speed / mobility, SIDE_GRIP * contact[7]
        total = max(0.0, total) if column == 7 else min(limit, max(-limit, total))
        impulse, contact[column] = total - contact[column], total
        state[SPIN] += impulse * inverse_inertia * lever
        for row, signed in ((i, impulse), (j, -impulse)):
            b[row, VX] += signed * b[row, INVERSE_MASS] * ax
            b[row, VZ] += signed * b[row, INVERSE_MASS] * az


@compiled
def _step(b: Array, state: Array, contacts: Array) -> int:
    """Take one physics step, and return the row of a trigger that was touched, or 0."""
    count = trigger = 0
    for i in range(len(b)):
        if b[i, INVERSE_MASS]:
            count, touched = _settle(b, state, i, contacts, count)
            trigger = touched or trigger
    for _ in range(6):
        for k in range(count):
            _push_apart(b, state, contacts[k])
    for k in range(count):
        i, j = int(contacts[k, 0]), int(contacts[k, 1])
        shove = 0.8 * max(0.0, contacts[k, 2]) / (b[i, INVERSE_MASS] + b[j, INVERSE_MASS])
        for row, signed in ((i, shove), (j, -shove)):
            b[row, X] += signed * b[row, INVERSE_MASS] * contacts[k, 3]
            b[row, Z] += signed * b[row, INVERSE_MASS] * contacts[k, 4]
    for i in range(len(b)):
        for axis in range(3):
            b[i, X + axis] += b[i, VX + axis] * DT
    state[YAW] += state[SPIN] * DT
    return trigger


@compiled
def advance(
    boxes: Array, states: Array, arenas: Array, steps: Array, moves: Array
) -> tuple[Array, Array]:
    """Repeat each arena's move (ahead, right, turn) for its `steps`, or until a trigger is touched.

    Returns the steps taken and the triggers' rows.
    """
    contacts = np.empty((2 * boxes.shape[1], 9))
    taken, triggers = np.zeros(len(arenas), np.int64), np.zeros(len(arenas), np.int64)
    for n, arena in enumerate(arenas):
        b, state, (ahead, right, turn) = boxes[arena], states[arena], moves[n]
        while taken[n] < steps[n] and not triggers[n]:
            c, s = cos(state[YAW]), sin(state[YAW])
            b[0, VX] += ahead * s + right * c
            b[0, VZ] += ahead * c - right * s
            state[YAW] += turn
            triggers[n] = _step(b, state, contacts)
            taken[n] += 1
    return taken, triggers


@compiled
def _cast(box: Array, x: float, y: float, z: float, dx: float, dz: float, limit: float) -> float:
    """Return how far a sphere travels to a box; `limit` if it misses or, as in Unity, is inside."""
    travelled = 0.0
    for _ in range(24):  # Newton's method: the distance to a box is convex along a line
        px, py, pz = x + travelled * dx - box[X], y - box[Y], z + travelled * dz - box[Z]
        px -= min(box[HX], max(-box[HX], px))
        py -= min(box[HY], max(-box[HY], py))
        pz -= min(box[HZ], max(-box[HZ], pz))
        distance = sqrt(px * px + py * py + pz * pz)
        if distance < RAY_RADIUS + 1e-5:
            return travelled or limit
        closing = -(px * dx + pz * dz) / distance
        if closing < 1e-9:
            break
        travelled += (distance - RAY_RADIUS) / closing
        if travelled >= limit:
            break
    return limit


@compiled
def look(
    boxes: Array, states: Array, arenas: Array, angles: Array, height: float, tags: int
) -> Array:
    """Read a ray sensor [arenas, rays, tags + 2]: the tag hit, a miss flag and the distance."""
    seen = np.zeros((len(arenas), len(angles), tags + 2), np.float32)
    for n, arena in enumerate(arenas):
        b = boxes[arena]
        x, z = b[0, X], b[0, Z]
        for ray, offset in enumerate(angles):
            angle, nearest, tag = states[arena, YAW] + offset, RAY_LENGTH, -1
            # PushBlock's upper rays graze the walls' tops, and in Unity rounding decides a hit.
            y = b[0, Y] + height + 1e-3 * (((x + 1.7 * z + angle) * 9973.1) % 1 - 0.88)
            dx, dz = sin(angle), cos(angle)
            for j in range(1, len(b)):
                distance = _cast(b[j], x, y, z, dx, dz, nearest)
                if distance < nearest:
                    nearest, tag = distance, int(b[j, TAG])
            seen[n, ray, tags if tag < 0 else tag] = 1
            seen[n, ray, tags + 1] = nearest / RAY_LENGTH
    return seen
