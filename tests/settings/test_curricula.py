import json
from pathlib import Path

import pytest

from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Uniform

TABLE = {
    "measure": "progress",
    "thresholds": [0.25],
    "min_lesson_length": 10,
    "signal_smoothing": False,
    "parameters": {"height": [1, 2]},
}
CONFIG = "behaviors: {A: {}, B: {}}\n"
MODERN = """\
environment_parameters:
  height:
    curriculum:
      - name: Lesson0
        value: 1
        completion_criteria:
          behavior: A
          measure: progress
          threshold: 0.25
          min_lesson_length: 10
          signal_smoothing: false
      - {name: Lesson1, value: 2}
"""


def values(settings):
    parameters = settings.environment_parameters
    return {name: parameter.curriculum[0].value for name, parameter in parameters.items()}


def test_every_form_of_curriculum_means_the_same(load, write, caplog):
    expected = load(CONFIG + MODERN)
    single = write("folder/A.json", json.dumps(TABLE, indent="\t").encode("utf-8-sig"))
    write("folder/A.json.meta", "fileFormatVersion: 2")
    keyed = json.dumps({"A": TABLE})
    for path in (single, single.parent, write("old.yaml", keyed), write("new.yaml", MODERN)):
        assert load(CONFIG, curriculum=path) == expected
    assert load(f"{CONFIG}curriculum: {keyed}") == expected
    assert not caplog.messages


@pytest.mark.parametrize(("config", "owner"), [(CONFIG, "*"), ("behaviors: {A: {}}", "A")])
def test_a_table_that_names_no_behavior_says_whom_it_follows(load, write, caplog, config, owner):
    settings = load(config, curriculum=write("wall.json", json.dumps(TABLE)))
    gate = settings.environment_parameters["height"].curriculum[0].completion_criteria
    assert gate.behavior == owner
    [warning] = caplog.messages
    assert "names no behavior" in warning


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": {"h": [1]}}, "A.json: parameters.h: 1 thresholds need 2 values, found 1"),
        ({"thresholds": ["x"]}, "A.json: thresholds.0: should be a number, found 'x'"),
        ({"thresholds": [5]}, "A.json: thresholds: should be from 0 to 1"),
        ({"measure": "rewards"}, "A.json: measure: unknown choice, found 'rewards'"),
        ({"measure": None}, "A.json: measure: needs a value"),
    ],
)
def test_a_bad_table_is_explained_in_its_own_words(refusal, write, change, message):
    path = write("A.json", json.dumps(TABLE | change))
    assert refusal(CONFIG, curriculum=path).startswith(message)


def test_an_empty_curriculum_is_refused(refusal, write):
    assert "holds no" in refusal(CONFIG, curriculum=Path())
    assert "empty" in refusal(CONFIG, curriculum=write("none.json", "{}"))


def test_every_form_of_sampler_means_the_same(load, write, caplog):
    old = """
        resampling-interval: 5000
        a: {sampler-type: uniform, min_value: 1, max_value: 2}
        b: {sampler-type: gaussian, mean: 3, st_dev: 4}
        c: {sampler-type: multirange_uniform, intervals: [[5, 6], [7, 8]]}
    """
    new = """
        a: {sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 2}}
        b: {sampler_type: gaussian, sampler_parameters: {mean: 3, st_dev: 4}}
        c: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[5, 6], [7, 8]]}}
    """
    for settings in (
        load(CONFIG, sampler=write("s.yaml", old)),
        load(old),
        load("environment_parameters:" + new),
        load("parameter_randomization:" + new),
    ):
        assert values(settings) == {
            "a": Uniform(min_value=1, max_value=2),
            "b": Gaussian(mean=3, st_dev=4),
            "c": MultiRangeUniform(intervals=((5, 6), (7, 8))),
        }
    assert "resampling-interval: ignored" in caplog.text


def test_a_curriculum_wins_over_a_sampler(load, write, caplog):
    sampler = write("s.yaml", "height: {sampler-type: uniform}")
    settings = load(CONFIG, sampler=sampler, curriculum=write("A.json", json.dumps(TABLE)))
    assert values(settings) == {"height": Constant(value=1)}
    assert caplog.messages == ["A.json: parameters.height: replaces s.yaml:1: height"]


def test_a_parameter_may_share_a_name_with_a_curriculums_key(load):
    assert values(load("environment_parameters: {thresholds: 1e-4}")) == {
        "thresholds": Constant(value=1e-4)
    }


def test_gates_that_never_open_warn(load, caplog):
    last = "value: 2, completion_criteria: {behavior: B}"
    load(CONFIG + MODERN.replace("behavior: A", "behavior: a").replace("value: 2", last))
    unknown, final = caplog.messages
    assert "found 'a'" in unknown
    assert "did you mean 'A'" in unknown
    assert "last lesson" in final


def lesson_with(gate):
    return f"{{curriculum: [{{name: a, value: 1, completion_criteria: {{behavior: A, {gate}}}}}]}}"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("tall", "environment_parameters.p: should be a number, found 'tall'"),
        ("{sampler_type: uniform}", "needs sampler_parameters"),
        ("{sampler_type: unifrom, sampler_parameters: {}}", "did you mean 'uniform'"),
        ("{sampler_type: uniform, sampler_parameters: {min_value: 2}}", "above max_value"),
        ("{sampler_type: multirangeuniform, sampler_parameters: {intervals: [[2, 1]]}}", "ends"),
        ("{curiculum: []}", "did you mean 'curriculum'"),
        ("{curriculum: []}", "at least one lesson"),
        ("{curriculum: [{name: a, value: 1}, {name: b, value: 2}]}", "needs completion_criteria"),
        (lesson_with("measure: statistic"), "go together"),
        (lesson_with("statistic: Wins"), "go together"),
        (lesson_with("confidence: 95"), "less than 1"),
        (lesson_with("measure: progress, confidence: 0.9"), "not to progress"),
    ],
)
def test_a_bad_parameter_is_explained(refusal, entry, cause):
    assert cause in refusal(f"environment_parameters:\n  p: {entry}")
