"""Games and models with planted cues and faults."""

from typing import ClassVar

import numpy as np
import onnx
from onnx import numpy_helper

from trainers.envs.scenes.scene import Outcome, Scene
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

NAME = '"></title><img src=x><script>{{ 7 * 7 }}&amp;'
RAYS = "StackingSensor_size2_Front"
SENSORS = (
    ObservationSpec((300,), NAME),
    ObservationSpec((2 * 3 * 5,), RAYS),
    ObservationSpec((4, 3), "Buffer"),
    ObservationSpec((8, 8, 3), "Camera", "uint8"),
)
CUE, CONSTANT = 123, 299


def rays(tags, random, count=3):
    """Make readings [N, rays, count + 2] from the tags hit. -1 is a miss, and -2 has no tag."""
    flags = tags[..., None] == [*range(count), -1]
    return np.dstack([flags, np.where(tags == -1, 1, random.random(tags.shape))]).astype(np.float32)


class Signals(Scene):
    """Name a sign, which every sensor shows among noise. The third choice is never allowed."""

    behaviors: ClassVar = {"Reader": BehaviorSpec(SENSORS, ActionSpec(1, (3,)))}
    default_agents, time_limit = 16, 3

    def begin(self, agents, parameters):
        self.sign = self.random.integers(2, size=len(self.agents))

    def advance(self, actions):
        rewards = (actions["Reader"].discrete[:, 0] == self.sign) / self.time_limit
        self.begin(self.agents, None)
        return Outcome(rewards, np.zeros(len(rewards), bool))

    def observe(self, behavior):
        count, random = len(self.sign), self.random
        vector = random.uniform(-1, 1, (count, 300)).astype(np.float32)
        vector[:, CUE], vector[:, CONSTANT] = self.sign, 1
        tags = random.choice([-1, 0], (count, 6))
        tags[self.sign == 1, 4] = 1
        entities = random.uniform(0.5, 1, (count, 4, 3)).astype(np.float32)
        entities[:, 0, 2] = self.sign
        entities[random.integers(1, 5, (count, 1)) <= np.arange(4)] = 0
        pixels = random.integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
        pixels[:, 0, 0, 0] = 255 * self.sign
        return [vector, rays(tags, random).reshape(count, -1), entities, pixels]

    def allowed(self, behavior):
        return np.tile([True, True, False], (len(self.agents), 1))

    script = None


class Gallery(Scene):
    """Move, aim and walk on a line. A shot pays only at a rare target. Branch 2 has no choice."""

    sensors = ObservationSpec((4,)), ObservationSpec((15,), "RayPerceptionSensor")
    behaviors: ClassVar = {"Shooter": BehaviorSpec(sensors, ActionSpec(2, (3, 2, 2)))}
    default_agents, time_limit, script = 64, 20, None
    default_parameters: ClassVar = {"aim": 1, "gun": 1, "tag": 2, "wind": 0, "sail": 0}

    def begin(self, agents, parameters):
        self.given = {name: parameters.draw(name, 1).item() for name in self.default_parameters}
        self.state = np.zeros((len(self.agents), 4), np.float32)

    def advance(self, actions):
        (moves, choices), given, count = actions["Shooter"], self.given, len(self.agents)
        rewards = given["gun"] * choices[:, 1] * self.state[:, 3] + 0.0
        self.state[:, :2] += moves * [1, given["aim"]]
        self.state[:, 2] += choices[:, 0] - 1 + given["wind"] * given["sail"]
        self.state[:, 3] = self.random.random(count) < 0.005
        return Outcome(rewards + (self.state[:, 0] > 3), np.zeros(count, bool))

    def observe(self, behavior):
        hits = self.random.choice([-1, 0, 1, self.given["tag"]], (len(self.agents), 3))
        return [self.state, rays(hits, self.random).reshape(-1, 15)]

    def allowed(self, behavior):
        return np.tile(np.arange(7) < 6, (len(self.agents), 1))


def reading_model(path, spec, sensor, index, *, gain=20.0, bias=-10.0, remember=False):
    """Write a model that takes choice 1 if one input is high, or with `remember` if its sum is."""
    shapes = [each.model_shape for each in spec.observations]
    [size], continuous = spec.actions.branches, spec.actions.continuous
    inputs = [f"float[N,{','.join(map(str, each))}] obs_{i}" for i, each in enumerate(shapes)]
    inputs += [f"float[N,{size}] action_masks"] + ["float[N,1,1] recurrent_in"] * remember
    outputs = ["version_number", "discrete_action_output_shape"]
    outputs += ["continuous_actions", "continuous_action_output_shape"] * continuous
    outputs += ["recurrent_out"] * remember
    model = onnx.parser.parse_model(f"""
        <ir_version: 6, opset_import: ["": 9]>
        policy ({", ".join(inputs)}) => (int64[N,1] discrete_actions) {{
            flat = Flatten(obs_{sensor})
            now = MatMul(flat, pick)
            before = {"Flatten(recurrent_in)" if remember else "Sub(now, now)"}
            sum = Add(now, before)
            recurrent_out = Unsqueeze<axes=[1]>(sum)
            raw = Gemm(sum, gain, bias)
            penalty = Log(action_masks)
            logits = Add(raw, penalty)
            discrete_actions = Multinomial<dtype=7>(logits)
            continuous_actions = Tanh(sum)
        }}""")
    second = np.eye(size)[1]
    constants = {
        "pick": np.eye(np.prod(shapes[sensor]))[:, [index]],
        "gain": [gain * second],
        "bias": bias * second,
        "version_number": [3],
        "discrete_action_output_shape": [[size]],
        "continuous_action_output_shape": [continuous],
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()
    )
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs
    )
    onnx.save(model, path)
    return path
