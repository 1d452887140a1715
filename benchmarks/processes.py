"""Users' own processes beside rebop, and what it costs to check a simulation."""

import resource
import sys
from functools import partial
from typing import Any

import numpy as np
import rebop

from benchmarks.measure import (
    ANALYSIS,
    FEATURE,
    SIZE,
    Row,
    at_least,
    at_most,
    command,
    on_cores,
    per_second,
    pinned,
    seconds,
    within,
)
from benchmarks.trees import PLAIN, nanoseconds
from zombi_jax import gillespie, validate
from zombi_jax.gillespie.reactions import parse_reaction

SIR = {"S + I -> 2 I": 1e-4, "I -> R": 0.01}, {"S": 999, "I": 1}, 250.0
SIZES = 100, 1000, 3000  # reactions
CHAIN = gillespie.MarkovChain([[-3, 2, 1], [1, -4, 3], [2, 2, -4]])


def ring(size: int) -> tuple[dict[str, float], dict[str, int], float]:
    """So many reactions. Species are made, decay, and bind to and part from the next in a ring."""
    reactions = {}
    for index in range(size // 4):
        one, pair, bound = f"A{index}", f"A{index} + A{(index + 1) % (size // 4)}", f"C{index}"
        reactions |= {
            f"-> {one}": 10.0,
            f"{one} ->": 0.2,
            f"{pair} -> {bound}": 0.01,
            f"{bound} -> {pair}": 1.0,
        }
    return reactions, {f"A{index}": 50 for index in range(size // 4)}, 5.0


def _beside_rebop(job: str, reactions: dict[str, float], start: dict[str, int], time: float) -> Row:
    network, peer = gillespie.Reactions(reactions, start), rebop.Gillespie()
    for equation, rate in reactions.items():
        peer.add_reaction(rate, *(list(side.elements()) for side in parse_reaction(equation)))

    def theirs(sparse: bool, count: int, seed: int) -> int:
        for replicate in range(count):
            peer.gillespie.set_init(start)
            peer.gillespie.run(
                time, 1, params={}, seed=seed * count + replicate, sparse=sparse, var_names=None
            )
        return count

    speed = per_second(
        lambda count, seed: len(gillespie.simulate(network, time, replicates=count, seed=seed))
    )
    # Its dense mode takes minutes over a large network.
    other = max(per_second(partial(theirs, x)) for x in (True, False) if x or len(reactions) <= 100)
    return at_least(job, f"{speed:,.0f} /s", speed / other, 2, f"rebop ({other:,.0f} /s)")


def _nanoseconds(model: Any, time: float, **outputs: Any) -> float:
    def events(count: int, seed: int) -> int:
        runs = gillespie.simulate(model, time, replicates=count, seed=seed, **outputs)
        return sum(int(counts.sum()) for counts in runs.event_counts.values())

    return 1e9 / per_second(events)


def _by_size() -> list[Row]:
    """The time per event in larger networks, and with a grid of times or with formulas."""
    plain = {size: _nanoseconds(gillespie.Reactions(*ring(size)[:2]), ring(size)[2]) for size in SIZES}
    rows = [
        at_most(f"Per event, {size:,} reactions", f"{x:.0f} ns", x / plain[100], limit, "100 reactions")
        for (size, x), limit in zip(plain.items(), (1, SIZE, 3), strict=True)
    ]
    reactions, start, time = ring(1000)
    saturated = reactions | {f"{name} ->": f"v * {name} / (K + {name})" for name in start}
    others = {
        "on a grid of 51 times": _nanoseconds(
            gillespie.Reactions(reactions, start), time, times=np.linspace(0, time, 51)
        ),
        "with 250 formulas": _nanoseconds(gillespie.Reactions(saturated, start, {"v": 20, "K": 50}), time),
    }
    return rows[1:] + [
        at_most(f"Per event, 1,000 reactions {name}", f"{x:.0f} ns", x / plain[1000], FEATURE, "plain")
        for name, x in others.items()
    ]


def _first_call(size: int) -> list[Row]:
    """The time that a fresh process takes to build a network, compile it and run it once, and its memory."""
    reactions, start, time = ring(size)
    spent = seconds(lambda: gillespie.simulate(gillespie.Reactions(reactions, start), time, seed=1))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return [
        within(f"First call, {size:,} reactions", spent, 5, "s"),
        Row("Its peak memory", f"{memory:.2f} GB"),
    ]


def _processes() -> list[Row]:
    sir = gillespie.Reactions(*SIR[:2])
    own = gillespie.Process(
        lambda state, params: [1e-4 * state["S"] * state["I"], 0.01 * state["I"]],
        lambda state, channel, params: {"S": state["S"] - (channel == 0), "I": state["I"] + 1 - 2 * channel},
        SIR[1],
    )
    times = {
        "SIR": _nanoseconds(sir, SIR[2]),
        "SIR from own functions": _nanoseconds(own, SIR[2]),
        "SIR on a grid of 251 times": _nanoseconds(sir, SIR[2], times=np.arange(251)),
        "SIR with a trace": _nanoseconds(sir, SIR[2], trace=True),
        "three-state chain with occupation": _nanoseconds(CHAIN, 20),
    }
    rows = [_beside_rebop("SIR, final state", *SIR)]
    rows += [_beside_rebop(f"{size:,} reactions, final state", *ring(size)) for size in SIZES]
    rows += _by_size()
    return rows + [Row(f"Per event, {name}", f"{time:.0f} ns") for name, time in times.items()]


def processes() -> list[Row]:
    return on_cores(1, _processes) + [row for size in SIZES for row in on_cores(1, _first_call, size)]


def _checks() -> list[Row]:
    sir, batch = gillespie.Reactions(*SIR[:2]), 10**7
    jobs = {
        "trees": (
            nanoseconds(**PLAIN),
            lambda n, seed: validate.check_installation(n, cases="species", seed=seed),
        ),
        "chain": (
            _nanoseconds(CHAIN, 20),
            lambda n, seed: validate.check_process(CHAIN, 20, events=n, seed=seed),
        ),
        "SIR": (
            _nanoseconds(sir, SIR[2]),
            lambda n, seed: validate.check_process(sir, SIR[2], events=n, seed=seed),
        ),
    }
    rows = []
    for name, (plain, check) in jobs.items():
        time = 1e9 / per_second(lambda count, seed, check=check: check(count * batch, seed).events)
        rows.append(
            at_most(
                f"Per event, {name} simulated and checked",
                f"{time:.0f} ns",
                time / plain,
                ANALYSIS,
                "simulated",
            )
        )
    return rows


def checks() -> list[Row]:
    rows = on_cores(1, _checks)
    with pinned(2):
        time, memory = command(sys.executable, "-m", "zombi_jax", "validate", "--events", 10**9, "--seed", 1)
    passed = Row("Command: validate a billion events, two cores", f"{time:.0f} s", "passed")
    return [*rows, passed, within("Its peak memory", memory, 1.5, "GB")]
