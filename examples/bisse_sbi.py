"""Neural posterior estimation for BiSSE with the sbi package, which must be installed."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from sbi.inference import NPE, simulate_for_sbi
from sbi.neural_nets import MDNConfig
from sbi.utils import BoxUniform

from zombi_jax import inference, joint, stats, traits
from zombi_jax.rates.modifiers import DrivenBy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=20_000, help="simulations to train on")
size = parser.parse_args().size
NAMES = ["birth0", "birth1", "switch"]
prior = BoxUniform(torch.tensor([0.5, 0.5, 0.02]), torch.tensor([1.5, 1.5, 0.4]))


def simulator(drawn, seed, ids):
    runs = joint.simulate_joint(
        birth=DrivenBy("trait", {"0": drawn["birth0"], "1": drawn["birth1"]}),
        death=0.3,
        trait=traits.discrete(states=["0", "1"], switch=drawn["switch"]),
        total_time=6.0,
        seed=seed,
        replicates=ids,
    )
    found = stats.summarize(
        runs, ["n_extant", "parsimony", "gamma", "external_branch_mean", "state_frequencies"]
    )
    tips = found.pop("n_extant")
    found |= {"log_tips": np.log1p(tips), "parsimony": found["parsimony"] / tips.clip(1)}
    return found | {"accept": tips >= 10, "status": runs.status}


simulate = inference.for_sbi(simulator, NAMES, condition="retry")
theta, x = simulate_for_sbi(
    simulate, prior, size, simulation_batch_size=10_000, seed=1, show_progress_bar=False
)
trainer = NPE(prior, MDNConfig(), show_progress_bars=False).append_simulations(theta, x)
posterior = trainer.build_posterior(
    trainer.train(training_batch_size=500, learning_rate=2e-3, max_num_epochs=80)
)

truth = prior.sample((min(size, 1000),))
draws = posterior.sample_batched((99,), simulate(truth), show_progress_bars=False).swapaxes(0, 1)
ranks = inference.calibration_ranks(truth, draws, seed=1)
figure, axes = plt.subplots(1, len(NAMES), figsize=(10, 3), layout="constrained", sharey=True)
for at, name in enumerate(NAMES):
    inside = ((ranks[:, at] >= 5) & (ranks[:, at] < 95)).mean()
    correlation = np.corrcoef(truth[:, at], draws[..., at].mean(1))[0, 1]
    print(f"\n{name}: correlation with the truth {correlation:.2f}; {inside:.1%} in the 90% interval", end="")
    axes[at].hist(ranks[:, at], np.linspace(0, 100, 11))
    axes[at].axhline(len(truth) / 10, color="k", lw=0.8)
    axes[at].set(title=name, xlabel="rank of the truth")
print()
figure.savefig("bisse_sbi.png", dpi=120)
