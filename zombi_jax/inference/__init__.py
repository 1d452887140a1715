"""From a prior and a simulator to a training set, a posterior and a check of its calibration."""

from zombi_jax.inference.adapters import ForBayesFlow, for_sbi, for_sbijax
from zombi_jax.inference.calibration import Calibration, calibrate, calibration_ranks
from zombi_jax.inference.compiled import PureSimulator
from zombi_jax.inference.gradients import Gradient, Reweighted, gradient, reweight
from zombi_jax.inference.posteriors import Posterior, rejection
from zombi_jax.inference.sampling import simulate
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import TrainingSet, features, load

__all__ = [
    "Calibration",
    "ForBayesFlow",
    "Gradient",
    "Posterior",
    "PureSimulator",
    "Reweighted",
    "TrainingSet",
    "calibrate",
    "calibration_ranks",
    "features",
    "for_sbi",
    "for_sbijax",
    "gradient",
    "load",
    "rejection",
    "reweight",
    "seed_from",
    "simulate",
]
