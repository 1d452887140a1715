"""Neural posterior estimation for BiSSE in plain JAX, with simulation-based calibration.

Every step of training makes fresh trees inside the compiled program, so no tree is seen twice.
"""

import argparse
import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import binom, chisquare

from zombi_jax import convert, encode, inference, pure, stats, traits
from zombi_jax.rates.modifiers import DrivenBy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=1_000_000, help="simulations to train on")
STEPS = max(1, parser.parse_args().size // (BATCH := 250))
TIPS, COMPONENTS, DRAWS, BINS, TESTS = 100, 6, 99, 10, 8
NAMES = ["birth in state 0", "birth in state 1", "death / lower birth", "switch"]


def rates_of(z):
    """The network works with standard normal parameters. These make them uniform, or uniform in the log."""
    u = jax.scipy.special.ndtr(z)
    return jnp.stack(
        [0.2 * 10 ** u[..., 0], 0.2 * 10 ** u[..., 1], 0.8 * u[..., 2], 0.02 * 20 ** u[..., 3]], -1
    )


def features_of(run):
    names = [
        "crown_age",
        "crown_length",
        "internal_branch_mean",
        "external_branch_mean",
        "parsimony",
        "colless",
    ]
    found = stats.summarize(run, [*names, "gamma", "state_frequencies"], states=2)
    lines = encode.cdv(run, width=TIPS, states=2).values
    tip_length, in_state = lines[..., 1:2], lines[..., 3:]
    # By state, the mean branch to a tip, drawn towards the mean of all by one imaginary tip.
    by_state = ((tip_length * in_state).sum(1) + tip_length.mean(1)) / (in_state.sum(1) + 1)
    logs = {name: jnp.log(found.pop(name) + 0.01) for name in names} | {"by_state": jnp.log(by_state)}
    x = convert.to_matrix(logs | found).values
    return x.astype(jnp.float32)


def simulate(key):
    """A batch of parameters and features. A tree that dies out starts again with the same parameters."""

    def one(key, rates):
        birth = DrivenBy("trait", {"0": rates[0], "1": rates[1]})
        trait = traits.discrete(states=["0", "1"], switch=rates[3])
        death = rates[2] * rates[:2].min()
        return pure.joint(key, birth=birth, death=death, trait=trait, until_extant=TIPS, capacity=1023)

    prior, key = jax.random.split(key)
    z = jax.random.normal(prior, (BATCH, len(NAMES)))
    return z.astype(jnp.float32), features_of(jax.vmap(one)(jax.random.split(key, BATCH), rates_of(z)))


def mixture(layers, x):
    """The log weights, means and log deviations of a mixture of normal distributions."""
    # A tree that outgrew its capacity is an outcome of its own, since dropping it would bias the rest.
    flagged = jnp.isnan(x).any(-1, keepdims=True)
    x = jnp.concatenate([jnp.where(flagged, 0, (x - centre) / spread), flagged], -1)
    for weight, bias in layers[:-1]:
        x = jax.nn.silu(x @ weight + bias)
    out = (x @ layers[-1][0] + layers[-1][1]).reshape(len(x), COMPONENTS, -1)
    return jax.nn.log_softmax(out[..., 0]), *jnp.split(out[..., 1:], 2, -1)


def loss(layers, z, x):
    weights, means, logs = mixture(layers, x)
    densities = jax.scipy.stats.norm.logpdf(z[:, None], means, jnp.exp(logs)).sum(-1)
    return -jax.nn.logsumexp(weights + densities, -1).mean()


@jax.jit
def learn(state, z, x, pace):
    """One step of Adam."""
    layers, mean, square = state
    value, slope = jax.value_and_grad(loss)(layers, z, x)
    mean = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, mean, slope)
    square = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new**2, square, slope)
    layers = jax.tree.map(lambda w, m, s: w - pace * m / (s**0.5 + 1e-8), layers, mean, square)
    return (layers, mean, square), value


random = np.random.default_rng(1)
with jax.enable_x64(True):
    fresh = jax.jit(lambda batch: simulate(jax.random.fold_in(jax.random.key(1), batch)))
    first = np.asarray(fresh(0)[1])
    centre, spread = np.nanmean(first, 0), np.nanstd(first, 0)
    widths = [len(centre) + 1, 128, 128, 128, COMPONENTS * (1 + 2 * len(NAMES))]
    layers = [
        (random.normal(0, m**-0.5, (m, n)).astype(np.float32), np.zeros(n, np.float32))
        for m, n in itertools.pairwise(widths)
    ]
    state = layers, *[jax.tree.map(np.zeros_like, layers)] * 2
    for step in range(STEPS):
        state, value = learn(state, *fresh(1 + step), 3e-3 * (1 - step / STEPS))
    z, x = map(np.concatenate, zip(*(fresh(1 + STEPS + batch) for batch in range(TESTS)), strict=True))
    weights, means, logs = map(np.asarray, jax.jit(mixture)(state[0], x))
    chosen = (weights[:, None] + random.gumbel(size=(len(x), DRAWS, COMPONENTS))).argmax(-1)
    chosen = np.arange(len(x))[:, None], chosen
    draws = random.normal(means[chosen], np.exp(logs[chosen]))
    truth, draws = map(np.asarray, jax.jit(lambda *zs: [rates_of(z) for z in zs])(z, draws))

ranks = inference.calibration_ranks(truth, draws, seed=1)
print(f"trained on {STEPS * BATCH:,} trees; {np.isnan(x).any(1).sum()} of {len(x):,} test trees are flagged")
figure, axes = plt.subplots(2, len(NAMES), figsize=(12, 5.6), layout="constrained")
for at, name in enumerate(NAMES):
    estimate, counts = draws[..., at].mean(1), np.bincount(ranks[:, at] * BINS // (DRAWS + 1), minlength=BINS)
    correlation = np.corrcoef(truth[:, at], estimate)[0, 1]
    print(f"{name}: correlation {correlation:.2f} with the truth; ranks p = {chisquare(counts).pvalue:.2g}")
    axes[0, at].plot(truth[:, at], estimate, ".", ms=2)
    axes[0, at].axline((0, 0), slope=1, color="k", lw=0.8)
    axes[0, at].set(title=name, xlabel="truth", ylabel="posterior mean")
    axes[1, at].axhspan(*binom.interval(0.99, len(x), 1 / BINS), color="0.85", label="99% if calibrated")
    axes[1, at].stairs(counts, np.linspace(0, DRAWS + 1, BINS + 1), lw=2)
    axes[1, at].set(xlabel="rank of the truth", ylabel="test trees")
axes[1, 0].legend(loc="lower center")
figure.savefig("bisse_npe.png", dpi=120)
