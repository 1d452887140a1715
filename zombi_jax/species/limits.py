"""The limits on one tree, and the errors for replicates that pass them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from zombi_jax.engine.tally import blame, commonest
from zombi_jax.errors import OR_FLAG, ConditionError, LimitError, Status
from zombi_jax.inputs import Ids, first_breach, value_at
from zombi_jax.models import BirthDeath
from zombi_jax.rates.modifiers import OnTotalDiversity


@dataclass(frozen=True)
class Limits:
    """The keywords of the same names."""

    max_lineages: int
    max_events: int
    max_attempts: int
    on_limit: str

    def refuse_hopeless(self, model: BirthDeath, ids: Ids) -> None:
        """Raise at once for a replicate that is sure to pass a limit."""
        ends_by_time = "total_time" in model.values
        birth, founders = model.rates["birth"], 1 + model.crown
        for name in ["min_extant"] if ends_by_time else ["n_extant", "until_extant"]:
            if name not in model.values:
                continue
            tips = model.values[name]
            if breach := first_breach(tips <= self.max_lineages, ids):
                raise LimitError(
                    f"{name}={value_at(tips, breach[0])}{breach[1]} is above the limit of "
                    f"max_lineages={self.max_lineages:,}; raise that limit if memory allows"
                )
            ceilings = [(np.where(birth.base > 0, np.inf, founders), "birth is 0")] + [
                (np.maximum(np.ceil(each.cap), founders), "OnTotalDiversity stops births at a lower cap")
                for each in birth.of_kind(OnTotalDiversity)
            ]
            for ceiling, cause in ceilings:
                if breach := first_breach(tips <= ceiling, ids):
                    raise ConditionError(
                        f"{name}={value_at(tips, breach[0])} cannot be met{breach[1]}: {cause}"
                    )

    def error(
        self, replicate: int, status: int, attempts: int, condition: str, events: Mapping[str, int]
    ) -> LimitError:
        """The error for a replicate that ended with this status.

        `events` are those of its last attempt, by the keyword of their rate.
        """
        is_long = 2 * sum(events.values()) > self.max_events
        if status == Status.ATTEMPT_LIMIT or (status == Status.EVENT_LIMIT and attempts > 1 and not is_long):
            limit, cause = "max_attempts", ""
            if status == Status.EVENT_LIMIT:
                limit, cause = "max_events", f"{blame(events, 'events in the last attempt')} "
            return ConditionError(
                f"replicate {replicate} did not meet {condition} in {attempts:,} attempts, and stopped at "
                f"the limit of {limit}={getattr(self, limit):,}. {cause * any(events.values())}The model may "
                f"make that impossible or very rare; change it, raise the limit, {OR_FLAG}"
            )
        if status == Status.RATE_OVERFLOW:
            return LimitError(
                f"the total rate of replicate {replicate} overflowed; lower {' or '.join(events)}, {OR_FLAG}"
            )
        passed = f"max_events={self.max_events:,}"
        if status == Status.SIZE_LIMIT:
            passed, cause = f"max_lineages={self.max_lineages:,} living lineages", "Lower birth"
        elif status == Status.FOSSIL_LIMIT:
            passed, cause = f"{passed} in its expected number of fossils", "Lower fossils"
        else:
            passed, cause = f"{passed} events", f"{blame(events)} Lower {' and '.join(commonest(events))}"
        return LimitError(
            f"replicate {replicate} passed the limit of {passed}. {cause}, make the trees smaller, raise the "
            f"limit, {OR_FLAG}"
        )


def condition_of(text: dict[str, str]) -> str:
    """In words, what an attempt must meet under the model with this text."""
    names = ["min_extant"] if "total_time" in text else ["until_extant", "min_extant"]
    conditions = [f"{name}={text[name]}" for name in names if name in text]
    return " and ".join(
        conditions + ["a sampled tip on both sides of the crown"] * (text["start"] == "crown")
    )
