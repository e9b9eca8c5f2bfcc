"""Keeping a game's statistics apart from the trainer's own tags."""

import functools
import re

_OUR_GROUPS = "Policy/", "Losses/", "Environment/Bad Values/"  # which plug-ins add to
_SIGNAL = "(Extrinsic|Curiosity|Gail|Rnd)"
_OURS = re.compile(
    "(Environment/((Group )?Cumulative Reward|Episode Length|Lesson Number/.*)"
    f"|Policy/{_SIGNAL} (Reward|Value|Value Estimate|Baseline Estimate|Gamma)"
    "|Policy/(Entropy|(Discrete|Continuous) Entropy Coeff|Learning Rate|Epsilon|Beta|Lag"
    "|Approximate KL|Clip Fraction|Explained Variance|Gradient Norm|Advantages|Buffer Size|Epochs"
    "|Value Against Return|GAIL (Policy Estimate|Expert Estimate|Grad Mag Loss|Beta))"
    "|Losses/(Policy|Value|Baseline|Q1|Q2|Pretraining|Distillation|RND|GAIL( KL)?"
    "|Curiosity (Forward|Inverse)) Loss"
    "|Time/(Game|Acting|Learning|Saving|Steps Per Second)"
    "|Self-play/ELO|Hyperparameters|Actions/(Continuous|Branch) [0-9]+"
    "|Evaluation/(Mean Reward|Std)|Ensemble/.*)(_hist)?"
)


@functools.lru_cache(maxsize=1024)
def statistic_tag(name: str) -> str:
    """Return the tag of a game's statistic: its name, under `Game/` if the trainer uses that."""
    return f"Game/{name}" if _OURS.fullmatch(name) else name


def is_from_the_game(tag: str) -> bool:
    """Return whether a tag is that of a game's statistic, or of a callback's figure."""
    return not _OURS.fullmatch(tag) and not tag.startswith(_OUR_GROUPS)
