"""A plain NumPy simulator of a three-state chain, into which faults can be planted."""

import numpy as np

from zombi_jax.validate import Trace

RATES = np.array(
    [[2.0, 1.0], [1.0, 3.0], [4.0, 2.0]]
)  # channel 0 goes up one state, and 1 down, round a ring
BREAK, FACTOR = 0.7, 3.0  # all rates are multiplied from this time on


def generator(rates=RATES):
    jumps = sum(np.roll(np.diag(rates[:, j]), step, axis=1) for j, step in enumerate((1, -1)))
    matrix = jumps - np.diag(rates.sum(axis=1))
    return {0: matrix, BREAK: FACTOR * matrix}


def simulate(seed, replicates, total_time=2.0, fault=None, rates=RATES):
    rng, rows = np.random.default_rng(seed), []
    who, state, time = np.arange(replicates), np.zeros(replicates, int), np.zeros(replicates)
    left_over = np.full(replicates, np.nan)
    while len(who):
        scale = np.where(time < BREAK, 1, FACTOR)
        a, share = rates[state] * scale[:, None], rng.random(len(who))
        total = a.sum(axis=1)
        used = a[:, ::-1] if fault == "swap" else a
        channel = (share * total >= used[:, 0]).astype(int)
        if fault == "cancelling":
            channel = (share >= a[:, 0] / total + np.array([0.01, -0.01, 0])[state]).astype(int)
        after = (state + 1 - 2 * channel) % 3
        draw = rng.gamma(1.1, 1 / 1.1, len(who)) if fault == "gamma" else rng.exponential(size=len(who))
        draw = -np.log(share) if fault == "reuse" else draw
        wait = draw / {"total": 1.01 * total, "post": rates[after].sum(axis=1) * scale}.get(fault, total)
        if fault == "carry":
            wait = np.where(np.isnan(left_over), wait, left_over)
        horizon = np.where((time < BREAK) & (fault != "span"), min(BREAK, total_time), total_time)
        fired = time + wait < horizon
        end = np.where(fired, time + wait, horizon)
        rows.append((a, end - time, np.where(fired, channel, -1), who, state, end))
        if fault == "update":
            after = np.where((state == 2) & (channel == 0), 1, after)
        left_over, state, on = (
            np.where(fired, np.nan, time + wait - end),
            np.where(fired, after, state),
            end < total_time,
        )
        who, state, time, left_over = who[on], state[on], end[on], left_over[on]
    a, wait, channel, who, state, end = map(np.concatenate, zip(*rows, strict=True))
    return Trace(a, wait, channel, who, state, time=end).by_replicate()
