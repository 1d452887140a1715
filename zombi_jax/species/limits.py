"""The limits on one tree, and the errors for replicates that pass them."""

from dataclasses import dataclass

import numpy as np

from zombi_jax.errors import ConditionError, LimitError, Status
from zombi_jax.inputs import Ids, first_breach, value_at
from zombi_jax.models import BirthDeath
from zombi_jax.rates.modifiers import OnTotalDiversity

_OR_FLAG = "or keep such replicates as flagged rows with on_limit='flag' (--on-limit flag)"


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

    def error(self, replicate: int, status: int, attempts: int, condition: str) -> LimitError:
        """The error for a replicate that ended with this status."""
        if status == Status.ATTEMPT_LIMIT or (status == Status.EVENT_LIMIT and attempts > 1):
            limit = "max_attempts" if status == Status.ATTEMPT_LIMIT else "max_events"
            return ConditionError(
                f"replicate {replicate} did not meet {condition} in {attempts:,} attempts, and stopped at "
                f"the limit of {limit}={getattr(self, limit):,}. The model may make that impossible or very "
                f"rare; change it, raise the limit, {_OR_FLAG}"
            )
        if status == Status.RATE_OVERFLOW:
            return LimitError(
                f"the total rate of replicate {replicate} overflowed; lower the rates, {_OR_FLAG}"
            )
        passed = {
            Status.SIZE_LIMIT: f"max_lineages={self.max_lineages:,} living lineages",
            Status.EVENT_LIMIT: f"max_events={self.max_events:,} events",
            Status.FOSSIL_LIMIT: f"max_events={self.max_events:,} in its expected number of fossils",
        }[Status(status)]
        return LimitError(
            f"replicate {replicate} passed the limit of {passed}. Make the trees smaller (those with "
            f"death near birth can have very many events), raise the limit, {_OR_FLAG}"
        )


def condition_of(text: dict[str, str]) -> str:
    """In words, what an attempt must meet under the model with this text."""
    names = ["min_extant"] if "total_time" in text else ["until_extant", "min_extant"]
    conditions = [f"{name}={text[name]}" for name in names if name in text]
    return " and ".join(
        conditions + ["a sampled tip on both sides of the crown"] * (text["start"] == "crown")
    )
