"""Counts of a replicate's events by channel, which also tell what drove it into a limit."""

from collections.abc import Mapping

from zombi_jax.engine.aliases import IntScalar

_NAMED_SHARE = 0.1


def counted(counts: tuple[IntScalar, ...], channel: IntScalar) -> tuple[IntScalar, ...]:
    """The counts after a step. They are scalars, which a loop keeps in registers. A horizon adds nothing."""
    return tuple(count + (channel == index) for index, count in enumerate(counts))


def commonest(counts: Mapping[str, int]) -> list[str]:
    """The name with the most events, and after it any others that have at least a tenth of all."""
    ranked, total = sorted(counts, key=lambda name: -counts[name]), sum(counts.values())
    return ranked[:1] + [name for name in ranked[1:] if counts[name] >= _NAMED_SHARE * total > 0]


def blame(counts: Mapping[str, int], events: str = "events") -> str:
    """A sentence that names the rates which made most of some events.

    >>> blame({"birth": 700, "death": 290, "switch": 10})
    'Of its 1,000 events, birth made 70% and death made 29%.'
    """
    total = sum(counts.values())
    shares = [f"{name} made {counts[name] / max(total, 1):.0%}" for name in commonest(counts)]
    return f"Of its {total:,} {events}, {' and '.join(shares)}."
