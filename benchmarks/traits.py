"""Traits and joint runs beside ZOMBI2, on the extant tree of its 100-tip run with seed 1."""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import zombi2.joint
import zombi2.params
import zombi2.species
import zombi2.traits

from benchmarks.measure import (
    FEATURE,
    SIZE,
    Row,
    at_least,
    at_most,
    command,
    on_cores,
    one_by_one,
    per_second,
    seconds,
)
from benchmarks.pure import quasse
from zombi_jax.joint import simulate_joint, simulate_traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import parse_trees, read_trees, simulate_species_tree
from zombi_jax.traits import discrete, simulate_continuous, simulate_discrete

STATES = ["a", "b"]
MOST_TREES = 2**15
# Each takes trees and a factor on its rate.
MODELS: dict[str, Callable[..., Any]] = {
    "Brownian motion": lambda trees, factor, **run: simulate_continuous(trees, rate=factor, **run),
    "Mk history": lambda trees, factor, **run: simulate_discrete(
        trees, states=STATES, switch=0.5 * factor, **run
    ),
    "Mk nodes": lambda trees, factor, **run: simulate_discrete(
        trees, states=STATES, switch=0.5 * factor, record="nodes", **run
    ),
}


def _their_tree() -> Any:
    return zombi2.species.simulate_species_tree(1.0, 0.3, n_extant=100, seed=1).extant_tree


def _speed(model: str, trees: Any, factor: Callable[[int], Any] = lambda count: 1.0) -> float:
    return per_second(
        lambda count, seed: len(MODELS[model](trees, factor(count), replicates=count, seed=seed))
    )


def _their_bisse(seed: int) -> Any:
    birth = zombi2.params.PerLineage(1.0).scaled_by("trait", {"b": 2.0})
    tree = zombi2.species.birth_death(birth, 0.3, n_extant=200)
    return zombi2.joint.simulate(tree, zombi2.traits.discrete(states=STATES, switch=0.3), seed=seed)


def _their_quasse(seed: int) -> Any:
    curve = zombi2.params.Curve(lambda x: 0.5 + 1 / (1 + math.exp(-x)))
    birth = zombi2.params.PerLineage(1.0).scaled_by("trait", curve, step=0.05)
    tree = zombi2.species.birth_death(birth, 0.3, n_extant=100)
    return zombi2.joint.simulate(tree, zombi2.traits.continuous(rate=1.0), seed=seed)


def _pagel(tree: Any, theirs: Any) -> Row:
    """Two traits that double each other's rates."""
    pairs = ("x", "y"), ("y", "x")
    ours = {
        name: discrete(states=STATES, switch=0.5 * mod.DrivenBy(other, {"b": 2})) for name, other in pairs
    }
    rate = zombi2.params.PerLineage(0.5)
    parts = [
        zombi2.traits.discrete(name=name, states=STATES, switch=rate.scaled_by(f"traits:{other}", {"b": 2.0}))
        for name, other in pairs
    ]
    speed = per_second(lambda count, seed: len(simulate_traits(tree, ours, replicates=count, seed=seed)["x"]))
    peer = one_by_one(partial(zombi2.traits.simulate_traits, theirs, parts, joint=True))
    return Row("Two traits that drive each other", f"{speed:,.0f} /s, {speed / peer:,.0f} times ZOMBI2")


def _beside_zombi2() -> list[Row]:
    theirs = _their_tree()
    tree, bisse = parse_trees(theirs.to_newick()), {"death": 0.3, "until_extant": 200}
    bisse |= {"birth": mod.DrivenBy("trait", {"b": 2}), "trait": discrete(states=STATES, switch=0.3)}
    history = one_by_one(partial(zombi2.traits.simulate_discrete, theirs, states=STATES, switch=0.5))
    jobs = {
        "BiSSE, 200 tips": (
            per_second(lambda count, seed: len(simulate_joint(**bisse, replicates=count, seed=seed))),
            one_by_one(_their_bisse),
            4500,
        ),
        "QuaSSE, 100 tips": (
            per_second(lambda count, seed: len(simulate_joint(**quasse(1.0), replicates=count, seed=seed))),
            one_by_one(_their_quasse),
            1000,
        ),
        "Brownian motion": (
            _speed("Brownian motion", tree),
            one_by_one(partial(zombi2.traits.simulate_continuous, theirs, rate=1.0)),
            190,
        ),
        "Mk history": (_speed("Mk history", tree), history, 150),
        "Mk nodes": (_speed("Mk nodes", tree), history, 500),
    }
    return [
        at_least(job, f"{ours:,.0f} /s", ours / peer, target, f"ZOMBI2 ({peer:,.0f} /s)")
        for job, (ours, peer, target) in jobs.items()
    ] + [_pagel(tree, theirs)]


def _beside_plain() -> list[Row]:
    tree = parse_trees(_their_tree().to_newick())
    many = simulate_species_tree(1.0, n_extant=100, replicates=MOST_TREES, seed=1)
    habitat = simulate_discrete(tree, states=STATES, switch=0.5, replicates=MOST_TREES, seed=1)
    variants = {
        "rates per replicate": (tree, lambda count: np.linspace(0.8, 1.2, count), FEATURE),
        "1,000 tips": (simulate_species_tree(1.0, n_extant=1000, seed=1), lambda _: 1.0, SIZE),
        "OnTime": (tree, lambda _: mod.OnTime({0: 1, 3: 0.7}), FEATURE),
        "OnTotalDiversity": (tree, lambda _: mod.OnTotalDiversity(300), FEATURE),
        "FromParent": (tree, lambda _: mod.FromParent(0.2), FEATURE),
        "DrivenBy": (tree, lambda _: mod.DrivenBy(habitat, {"b": 1.5}), FEATURE),
        "a tree per replicate": (many, lambda _: 1.0, FEATURE),
    }
    rows = []
    for model in MODELS:
        plain = 1e9 / (199 * _speed(model, tree))
        for name, (trees, factor, most) in variants.items():
            time = 1e9 / (len(trees[0].labels) * _speed(model, trees, factor))
            rows.append(
                at_most(f"Per branch, {model}, {name}", f"{time:.0f} ns", time / plain, most, "plain")
            )
    return rows


def _large_tree() -> list[Row]:
    with TemporaryDirectory() as name:
        path = Path(name) / "large.nwk"
        path.write_text(simulate_species_tree(1.0, 0.3, n_extant=10**5, seed=1)[0].newick(extant=True))
        reading = seconds(lambda: read_trees(path))
        flags = ["--tree", path, "--states", "a,b", "--switch", 0.5, "--replicates", 100, "--quiet"]
        time, _ = command(sys.executable, "-m", "zombi_jax", "traits", name, *flags)
    return [
        Row("Read a tree of 100,000 tips", f"{reading:.1f} s"),
        Row("Command: read it, and store 100 Mk histories", f"{time:.1f} s"),
    ]


def traits() -> list[Row]:
    return [row for group in (_beside_zombi2, _beside_plain, _large_tree) for row in on_cores(1, group)]
