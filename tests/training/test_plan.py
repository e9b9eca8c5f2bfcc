"""What a behavior keeps from each kind of origin."""

import pytest

from trainers.errors import ChangedNetworkError
from trainers.runs.checkpoints import BehaviorState
from trainers.settings.auto import Circumstances
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.origin import FRESH, Origin
from trainers.training.plan import SHAPE, describe_network, plan_behavior

SPEC = BehaviorSpec((ObservationSpec((8,)),), ActionSpec(2))
WIDER = BehaviorSpec((ObservationSpec((600,)),), ActionSpec(2))
NARROWER = BehaviorSpec((ObservationSpec((7,)),), ActionSpec(2))


def plan(origin=FRESH, spec=SPEC, agents=8, **given):
    settings = BehaviorSettings.model_validate({"hyperparameters": "auto"} | given)
    return plan_behavior("A", settings, Circumstances(spec, agents), origin)


def saved(kind, planned):
    network = describe_network(SPEC, planned.settings)
    values = {"network": network, "auto": planned.choices, SHAPE: planned.shape}
    return Origin(kind, BehaviorState(100, SPEC, {}, values, None))


def test_a_resume_keeps_its_choices_and_a_new_run_chooses_again():
    first, crowded = plan(), plan(agents=2000)
    assert crowded.settings.hyperparameters != first.settings.hyperparameters
    assert plan(saved("resumed", first), agents=2000).settings == first.settings
    assert plan(saved("run", first), agents=2000).settings == crowded.settings


def test_a_given_key_beats_a_kept_choice_and_frees_those_that_no_longer_fit():
    first = plan()
    batch = 2 * first.settings.hyperparameters.buffer_size
    own, choices, _ = plan(
        saved("resumed", first), hyperparameters={"auto": 1, "batch_size": batch}
    )
    assert own.hyperparameters.batch_size == batch <= own.hyperparameters.buffer_size
    assert "batch_size" not in choices["hyperparameters"]


def test_saved_weights_keep_their_width_and_their_trainer():
    first = plan(trainer_type="auto", agents=2000)
    fresh = plan(spec=WIDER, trainer_type="auto").settings
    own = plan(saved("run", first), spec=WIDER, trainer_type="auto").settings
    assert (fresh.trainer_type, own.trainer_type) == ("sac", "ppo")
    widths = [each.network_settings.widths for each in (fresh, own, first.settings)]
    assert widths[0] != widths[1] == widths[2]


@pytest.mark.parametrize(("kind", "width"), [("model", 24), ("resumed", 24), ("run", 8)])
def test_an_imported_shape_beats_the_config_until_a_new_run_starts_from_it(kind, width):
    model = Origin("model", shape={"hidden_units": 24})
    origin = model if kind == "model" else saved(kind, plan(model))
    assert plan(origin).settings.network_settings.hidden_units == 24
    own = plan(origin, network_settings={"hidden_units": 8}).settings
    assert own.network_settings.hidden_units == width


@pytest.mark.parametrize(
    ("change", "message"),
    [({"spec": NARROWER}, "the game now has"), ({"trainer_type": "sac"}, "trainer_type was ppo")],
)
def test_a_resume_that_needs_another_network_is_refused(change, message):
    with pytest.raises(ChangedNetworkError, match=message):
        plan(saved("resumed", plan()), **change)
