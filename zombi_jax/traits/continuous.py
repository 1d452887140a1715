"""The keywords of a continuous trait, checked."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.model import Evolver, Model
from zombi_jax.along.setting import MODIFIERS, SCOPES, Setting
from zombi_jax.engine.random import Level
from zombi_jax.inputs import checked, columns_of, first_breach, rows_of, show
from zombi_jax.rates.drivers import state_index, states_of
from zombi_jax.rates.factors import spreads_of, without_spreads
from zombi_jax.rates.table import table_for
from zombi_jax.traced import namespace, placed
from zombi_jax.traits.gaussian import Diffusion, diffuse

MAX_TRAITS = 1000
_CORRELATION = inputs.Rule("from -1 to 1", lambda x: abs(x) <= 1)
_ROUNDING = 1e-12


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_shown(each)}' for key, each in value.items())}}}"
    return show(np.asarray(value, float))


class Continuous(Model):
    """One trait, or several if `start` or the rate is a dict. `slot` is the keyword of the rate."""

    level = Level.CONTINUOUS

    def __init__(self, slot: str, rate: Any, start: Any, **optional: Any) -> None:
        self.table = table_for(slot, rate, SCOPES, MODIFIERS)
        self.rates = [without_spreads(self.table.common), *self.table.rates[1:]]
        if self.table.matrix is not None:
            raise TypeError(f"{slot} cannot be a matrix; for several traits give a dict, and `correlation`")
        self.names = list(start if isinstance(start, Mapping) else self.table.entries)
        if not all(isinstance(name, str) and name for name in self.names):
            raise TypeError(f"the names of traits must be text, not {self.names!r:.80}")
        if len(self.names) > MAX_TRAITS:
            raise ValueError(f"{len(self.names):,} traits are more than the limit of {MAX_TRAITS:,}")
        self.columns = [self.table.column(name) for name in self.names] or [0]  # of the rate map, by trait
        self._given = {"start": start} | {name: x for name, x in optional.items() if x is not None}
        self._numbers = self.table.numbers()
        bases = {name: rate.base for name, rate in self.table.entries.items()}
        self._bases = [base for _, base in self._by_trait(slot, bases or np.ones(()))]
        self._start = self._checked_by_trait("start", inputs.FINITE)
        self._jumps = self._checked_by_trait("at_speciation", inputs.NON_NEGATIVE)
        self._pull, self._optima = self._checked_pull()
        self.fading = self._pull
        self._mixing = self._checked_correlation()
        self.record_bytes = 8 * len(self._start)
        self.row_bytes = self.record_bytes * (3 + len(self._optima) + len(self._start))

    def _checked(self, name: str, value: Any, rule: inputs.Rule) -> np.ndarray:
        self._numbers[name] = checked(name, value, rule)
        return self._numbers[name]

    def _by_trait(self, slot: str, value: Any) -> list[tuple[str, Any]]:
        """For each trait, a name for its value and the value."""
        if not isinstance(value, Mapping):
            return [(slot, value)] * max(1, len(self.names))
        if set(value) != set(self.names) or not value:
            wanted = f"a value for each of {self.names!r:.200}" if self.names else "one number"
            raise ValueError(f"{slot} needs {wanted}, but has {list(value)!r:.200}")
        return [(f"{slot}.{name}", value[name]) for name in self.names]

    def _checked_by_trait(self, slot: str, rule: inputs.Rule) -> list[np.ndarray]:
        given = self._by_trait(slot, self._given[slot]) if slot in self._given else []
        return [self._checked(name, value, rule) for name, value in given]

    def _checked_pull(self) -> tuple[np.ndarray | None, list[list[np.ndarray]]]:
        """The pull, and the optima by regime and trait."""
        given, regimes = self._given, self._given.pop("regimes", None)
        if ("pull" in given) != ("reverts_to" in given) or (regimes is not None and "pull" not in given):
            raise ValueError("the Ornstein-Uhlenbeck process needs both reverts_to and pull")
        if "pull" not in given:
            return None, []
        if isinstance(given["pull"], Mapping):
            raise TypeError("pull is the same for all traits and regimes, so it cannot be a dict")
        pull = self._checked("pull", given["pull"], inputs.POSITIVE)
        if regimes is None:
            if isinstance(given["reverts_to"], Mapping) and not self.names:
                raise ValueError("reverts_to has an optimum for each state, so it needs `regimes`")
            return pull, [self._checked_by_trait("reverts_to", inputs.FINITE)]
        states, self.regimes, optima = states_of(regimes, "regimes"), [regimes], given["reverts_to"]
        if self.names and not (isinstance(optima, Mapping) and set(optima) == set(self.names)):
            optima = dict.fromkeys(self.names, optima)
        by_trait = []
        for name, by_state in (
            self._by_trait("reverts_to", optima) if self.names else [("reverts_to", optima)]
        ):
            if not isinstance(by_state, Mapping):
                raise TypeError(f"with regimes, {name} must be a dict with an optimum for each state")
            found = {state_index(states, state, name): value for state, value in by_state.items()}
            if missing := [state for index, state in enumerate(states) if index not in found]:
                raise ValueError(f"{name} has no optimum for the state {missing[0]!r}")
            by_trait.append(
                [self._checked(f"{name}.{x}", found[i], inputs.FINITE) for i, x in enumerate(states)]
            )
        return pull, [list(row) for row in zip(*by_trait, strict=True)]

    def _checked_correlation(self) -> np.ndarray | None:
        """The square root of the correlation matrix, with a row for each replicate or one for all."""
        if "correlation" not in self._given:
            return None
        if len(self.names) < 2:
            raise ValueError(
                f"correlation needs two or more traits: give start or {self.table.slot} as a dict"
            )
        cells: dict[tuple[int, ...], np.ndarray] = {}
        for pair, value in inputs.as_pairs(
            "correlation", self._given["correlation"], "two names, correlation"
        ):
            if (
                not isinstance(pair, tuple | list)
                or len(pair) != 2
                or pair[0] == pair[1]
                or not set(pair) <= set(self.names)
            ):
                raise ValueError(
                    f"correlation has {pair!r}, which is not two of the traits {self.names!r:.200}"
                )
            cell = tuple(sorted(map(self.names.index, pair)))
            if cell in cells:
                raise ValueError(f"correlation has the pair {pair!r} twice")
            cells[cell] = self._checked(f"correlation.{pair[0]}.{pair[1]}", value, _CORRELATION)
        self._given["correlation"] = {tuple(self.names[i] for i in cell): x for cell, x in cells.items()}
        arrays = inputs.common_length(self._numbers)
        differ = arrays is not None and any(values.ndim for values in cells.values())
        matrices = np.tile(np.eye(len(self.names)), (arrays[1] if arrays and differ else 1, 1, 1))
        for (first, second), values in cells.items():
            matrices = placed(matrices, np.s_[:, [first, second], [second, first]], values[..., None])
        xp = namespace(matrices)
        scales, axes = xp.linalg.eigh(matrices)
        possible = scales[:, 0] > -_ROUNDING * len(self.names)
        if breach := first_breach(possible if differ else possible[0]):
            raise ValueError(
                f"the correlations contradict each other{breach[1]}: no traits can have them all"
            )
        return (axes * xp.sqrt(xp.where(scales > _ROUNDING, scales, 0))[:, None, :]) @ axes.swapaxes(1, 2)

    def numbers(self) -> dict[str, np.ndarray]:
        return self._numbers

    def text(self) -> dict[str, str]:
        text = {self.table.slot: repr(self.table)} | {name: _shown(x) for name, x in self._given.items()}
        return text | {"regimes": repr(self.regimes[0].states)} if self.regimes else text

    def layout(self) -> dict[str, Any]:
        return {"names": self.names or None, "states": None, "history": False}

    def prepare(self, setting: Setting) -> float:
        if self.params(slice(0, 1)).reads_integrals(self.columns):
            setting.expect_integrals()
        return 0

    def params(self, rows: slice) -> Diffusion:
        """The numbers of some replicates, each with a row for every replicate or one for all."""
        optima = [columns_of(by_trait, rows) for by_trait in self._optima]
        sqrt = namespace(*self._numbers.values()).sqrt
        return Diffusion(
            start=columns_of(self._start, rows),
            deviation=sqrt(columns_of(self._bases, rows))
            * sqrt(rows_of(self.table.common.base, rows))[:, None],
            jump=sqrt(columns_of(self._jumps, rows)) if self._jumps else None,
            mixing=self._mixing if self._mixing is None or len(self._mixing) == 1 else self._mixing[rows],
            pull=None if self._pull is None else rows_of(self._pull, rows),
            optima=inputs.side_by_side(optima, axis=1) if optima else None,
        )

    def evolver(self, rows: slice) -> Evolver:
        spreads = spreads_of(self.table.common, rows)
        return partial(
            diffuse, self.params(rows), spreads, self.columns, bool(self.regimes), bool(self.names)
        )
