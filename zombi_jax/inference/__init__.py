"""From a prior and a simulator to a training set, a posterior and a check of its calibration."""

from zombi_jax.inference.adapters import ForBayesFlow, for_sbi, for_sbijax
from zombi_jax.inference.compiled import PureSimulator
from zombi_jax.inference.posteriors import Posterior, calibration_ranks, rejection
from zombi_jax.inference.sampling import simulate
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import TrainingSet, features, load

__all__ = [
    "ForBayesFlow",
    "Posterior",
    "PureSimulator",
    "TrainingSet",
    "calibration_ranks",
    "features",
    "for_sbi",
    "for_sbijax",
    "load",
    "rejection",
    "seed_from",
    "simulate",
]
