"""The parameters of genomes that name something: single gene families, and WGDs on the branches of a tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from zombi_jax.errors import nearest
from zombi_jax.inputs import bounds
from zombi_jax.models.kinds import BRANCH_MODIFIERS, CURVES, Checked, EventRate, Kind, Spelling

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate, RateLike

OWN_RATES = "duplication", "transfer", "loss"
_OWN_RATE = EventRate(("PerCopy",), ("OnTime", "FromParent", "ByLineage", "DrivenBy", *CURVES))


class Family(NamedTuple):
    """One gene family for the list `families`, as `family` makes it. The simulation checks it."""

    name: str
    duplication: RateLike | None = None
    transfer: RateLike | None = None
    loss: RateLike | None = None
    origin: object = None
    transfer_to: object = None
    module: str | None = None


def family(
    name: str,
    *,
    duplication: RateLike | None = None,
    transfer: RateLike | None = None,
    loss: RateLike | None = None,
    origin: str | tuple[str | Sequence[str], Any] | None = None,
    transfer_to: object = None,
    module: str | None = None,
) -> Family:
    """A gene family with rates or an origin of its own, for the list `families`.

    Args:
        name: What the results call it.
        duplication, transfer, loss: Rates per copy. One that is given replaces the run's, with all its
            modifiers and `family_speed`. It may have its own `OnTime`, `DrivenBy`, `FromParent` and
            `ByLineage`.
        origin: Where its first copy arises, as `(clade, time)`. A clade is the label of a node or a list of
            tips, and stands for the branch above it. A label alone is the start of that branch. By default
            the family is there at time 0.
        transfer_to: Who receives its transfers, in place of the run's `transfer_to`.
        module: The name of a set of families that it belongs to, such as a pathway. A rate can depend on the
            share of that set which a lineage has.

    Example:
        >>> family("IS1", transfer=1.5, origin=("Escherichia", 2.0)).transfer
        1.5
    """
    return Family(name, duplication, transfer, loss, origin, transfer_to, module)


class Point(NamedTuple):
    """A point of a tree: the labels that span the clade below it, and its time or None for the start."""

    clade: tuple[str, ...]
    time: np.ndarray | None

    @property
    def clade_text(self) -> str:
        """The clade, as a user writes it."""
        return repr(list(self.clade) if self.clade[1:] else self.clade[0])

    def __repr__(self) -> str:
        from zombi_jax.inputs.checks import show

        return self.clade_text + ("" if self.time is None else f", {show(self.time)}")


class CheckedFamily(NamedTuple):
    """A `Family` after its check. `rates` has those of `OWN_RATES`, with None for one that is the run's."""

    name: str
    rates: tuple[Rate | None, ...] = (None,) * len(OWN_RATES)
    origin: Point | None = None
    transfer_to: Checked = None
    module: str | None = None

    def __repr__(self) -> str:
        given = [f"{key}={x!r}" for key, x in zip(OWN_RATES, self.rates, strict=True) if x is not None]
        if self.origin is not None:
            given.append(
                f"origin={self.origin!r}" if self.origin.time is None else f"origin=({self.origin!r})"
            )
        if self.transfer_to is not None:
            rule = getattr(self.transfer_to, "modifiers", [self.transfer_to])
            given.append(f"transfer_to={' * '.join(map(repr, rule))}")
        given += [f"module={self.module!r}"] * (self.module is not None)
        return f"family({', '.join([repr(self.name), *given])})"


def _is_list(value: object) -> bool:
    return not isinstance(value, str | Family) and (
        isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1
    )


def _point(name: str, clade: Any, time: object) -> Point:
    from zombi_jax.inputs.checks import checked

    labels = tuple(clade) if _is_list(clade) else (clade,)
    if not labels or not all(isinstance(label, str) for label in labels):
        raise ValueError(f"{name} must name a clade by a label or by a list of tips, not by {clade!r:.80}")
    when = None if time is None else checked(f"{name}.time", time, bounds.NON_NEGATIVE)
    return Point(tuple(map(str, labels)), when)


class Families(Kind):
    """A list of names and `Family`s, all with different names. A dict has the keywords of `family`.

    Args:
        recipients: The kind of a family's `transfer_to`.
    """

    spelling = Spelling.FAMILIES
    placeholder = "A,B"
    accepts = "Sequence[str | Family]"

    def __init__(self, recipients: Kind) -> None:
        self._recipients = recipients

    def _one(self, name: str, value: Any) -> str | CheckedFamily:
        if isinstance(value, Mapping):
            if odd := [key for key in value if key not in Family._fields]:
                raise ValueError(nearest(odd[0], Family._fields, "key"))
            value = Family._make(map(value.get, Family._fields))
        if isinstance(value, str):
            return str(value)
        if not isinstance(value, Family) or not isinstance(value.name, str):
            raise ValueError(f"{name} must be a list of different names or families, but has {value!r:.80}")
        name, origin = f"{name}.{value.name}", value.origin
        given = {key: getattr(value, key) for key in OWN_RATES}
        rates: list[Checked] = [
            None if x is None else _OWN_RATE.checked(f"{name}.{key}", x) for key, x in given.items()
        ]
        pair: Any = (origin, None) if isinstance(origin, str) else origin
        if pair is not None and (not _is_list(pair) or len(pair) != 2 or isinstance(pair[1], str)):
            raise ValueError(f"{name}.origin must be a label or a pair (clade, time), not {origin!r:.80}")
        if value.module is not None and not (isinstance(value.module, str) and value.module):
            raise ValueError(f"{name}.module must be a name, not {value.module!r:.80}")
        rule = value.transfer_to
        return CheckedFamily(
            value.name,
            tuple(rates),
            None if pair is None else _point(f"{name}.origin", *pair),
            None if rule is None else self._recipients.checked(f"{name}.transfer_to", rule),
            value.module,
        )

    def checked(self, name: str, value: Any) -> tuple[str | CheckedFamily, ...] | None:
        every = tuple(self._one(name, each) for each in value) if _is_list(value) else None
        if every is None or len({getattr(each, "name", each) for each in every}) < len(every):
            raise ValueError(f"{name} must be a list of different names, not {value!r:.80}")
        return every or None

    def text(self, value: Checked) -> str:
        return str(list(value))

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for each in (x for x in value if isinstance(x, CheckedFamily)):
            for key, rate in zip(OWN_RATES, each.rates, strict=True):
                found |= {} if rate is None else rate.numbers(f"{name}.{each.name}.{key}")
            if each.origin is not None and each.origin.time is not None:
                found[f"{name}.{each.name}.origin.time"] = each.origin.time
            if each.transfer_to is not None:
                found |= self._recipients.numbers(f"{name}.{each.name}.transfer_to", each.transfer_to)
        return found


class Wgds(EventRate):
    """Whole-genome duplications: a rate, or a list of `(clade, time, retention)`.

    The list becomes a tuple of pairs, each of a `Point` and its retention.
    """

    spelling = Spelling.WGDS
    placeholder = "LIST|RATE"
    accepts = "Sequence[tuple] | RateLike"

    def __init__(self) -> None:
        super().__init__(("PerLineage",), (*BRANCH_MODIFIERS, *CURVES))

    def checked(self, name: str, value: Any) -> Checked:
        from zombi_jax.inputs.checks import checked

        if not isinstance(value, list | tuple) or (value and not any(isinstance(x, Sequence) for x in value)):
            return super().checked(name, value)
        if not all(_is_list(each) and len(each) == 3 and each[1] is not None for each in value):
            raise ValueError(
                f"{name} must be a rate or a list of (clade, time, retention), not {value!r:.80}"
            )
        wgds = (
            (_point(f"{name}{turn}", clade, time), checked(f"{name}{turn}.retention", share, bounds.FRACTION))
            for turn, (clade, time, share) in enumerate(value, 1)
        )
        return tuple(wgds) or None

    def text(self, value: Checked) -> str:
        from zombi_jax.inputs.checks import show

        if not isinstance(value, tuple):
            return super().text(value)
        return f"[{', '.join(f'({point!r}, {show(retention)})' for point, retention in value)}]"

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        if not isinstance(value, tuple):
            return super().numbers(name, value)
        return {
            f"{name}{turn}.{key}": values
            for turn, (point, retention) in enumerate(value, 1)
            for key, values in (("time", point.time), ("retention", retention))
        }
