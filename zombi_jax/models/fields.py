"""The base classes of all models, the options of a run, and the signatures of the public calls.

`parameter` declares a field, and `Model.of` checks a user's keywords against those declarations. `MODELS`
lists the models by level, so that the command and model files can find them.
"""

from __future__ import annotations

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from zombi_jax.errors import ParameterError, nearest
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.models.kinds import Checked, Choice, Kind, Limit, Spelling, Switch

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.inputs.checks import Ids

REQUIRED: object = inspect.Parameter.empty  # the default of a parameter that has none

# The models that have a command and a table in model files, as `MODELS[level][variant]`. A variant is one of
# several models of a level, such as "continuous" and "discrete" for traits. Subclasses enter themselves.
MODELS: dict[str, dict[str, type[Model]]] = {}

TREE_LEVELS = "species", "joint", "lineages"  # the levels that give trees to the others
# The levels that give gene trees. A level runs on the first that is there and that it can run on, unless it
# is told otherwise.
GENE_TREE_LEVELS = "coalescent", "genomes"
TIME_COURSE = "time_course"  # the stored level, and the folder, of a process's runs that are pooled

_Call = TypeVar("_Call", bound=Callable[..., object])


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """The declaration of one parameter of a model.

    Attributes:
        default: The default, written as a user would give it, or `REQUIRED`. A user who passes None gets the
            default.
        kind: The kind of value that it takes, which checks a value and shows it as text.
        help: Its description in the docstring of the public call and in `--help`.
        always_shown: Whether the model's text lists it even when it has its default.
        couples_families: Whether any value but the default makes gene copies depend on each other. Genomes
            then need the simulator that takes all lineages together, in order of time.
    """

    default: object
    kind: Kind
    help: str
    always_shown: bool = False
    couples_families: bool = False

    @property
    def annotation(self) -> str:
        """The type that users may pass, as the signature of the public call shows it."""
        return self.kind.accepts + " | None" * (self.default is None)


def parameter(default: object, kind: Kind, help: str, **marks: bool) -> Any:
    """Declare a field of a model, as `dataclasses.field` does. The arguments are those of `ParameterSpec`."""
    return field(metadata={"parameter": ParameterSpec(default, kind, help, **marks)})


def scores_parameter() -> Any:
    """Declare the field `scores`, which every model that takes Gillespie steps has."""
    help = "Whether to keep event counts and integrated propensities, for gradients and reweighting."
    return parameter(False, Switch(spelling=Spelling.PYTHON_ONLY), help)


def trace_parameter() -> Any:
    """Declare the field `trace`, which every model that takes Gillespie steps has."""
    help = "Whether to record every step with its propensities, as `result.trace`."
    return parameter(False, Switch(spelling=Spelling.PYTHON_ONLY), help)


@contextmanager
def errors_of_parameter(name: str) -> Iterator[None]:
    """Turn a `ValueError` or `TypeError` from the block into a `ParameterError` that names this parameter."""
    try:
        yield
    except ParameterError as error:
        error.parameter = name
        raise
    except (ValueError, TypeError) as error:
        raise ParameterError(str(error), name) from None


@cache
def _checked_default(name: str, about: ParameterSpec) -> object:
    return None if about.default is None else about.kind.checked(name, about.default)


@dataclass(frozen=True, kw_only=True, eq=False)
class Keywords:
    """A frozen dataclass that holds a user's keywords in checked form. Make one with `of`."""

    @classmethod
    @cache
    def parameters(cls) -> dict[str, ParameterSpec]:
        """The declaration of each of its parameters, by name."""
        return {each.name: each.metadata["parameter"] for each in fields(cls) if each.metadata}

    @classmethod
    def of(cls, **keywords: object) -> Self:
        """Make one from a user's keywords.

        Each keyword is checked by the kind of its field, and then `completed` checks them together.

        Raises:
            ParameterError: If a keyword is unknown, is missing, or has a value that it cannot take.
        """
        known, values = cls.parameters(), dict[str, Checked]()
        if odd := [name for name in keywords if name not in known]:
            raise ParameterError(nearest(odd[0], known, "keyword"), odd[0])
        for name, about in known.items():
            if (value := keywords.get(name)) is not None:
                with errors_of_parameter(name):
                    values[name] = about.kind.checked(name, value)
            elif about.default is REQUIRED:
                raise ParameterError(f"{name} must be given", name)
            else:
                values[name] = _checked_default(name, about)
        return cls(**values).completed()

    def completed(self) -> Self:
        """Check the fields against each other, and give a copy with any defaults that depend on others."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(Keywords):
    """The parameters of one level: all that decides a replicate but its seed, its id and its input trees.

    A subclass that sets `variant` is entered in `MODELS`, and so becomes available in the command of its
    level and in model files.

    Attributes:
        level: The level that it belongs to. This is also the name of the command, of the table in a model
            file, and of the stored folder.
        variant: Its name among the models of that level, such as "discrete".
        chosen_by: The parameters that select this model when a user gives one of them and names no variant.
    """

    level: ClassVar[str]
    variant: ClassVar[str]
    chosen_by: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "variant" in vars(cls):
            MODELS.setdefault(cls.level, {})[cls.variant] = cls

    @classmethod
    def of(cls, **keywords: object) -> Self:
        """Make one from a user's keywords. If its steps are costly, the default `max_events` is lower."""
        model = super().of(**keywords)
        if keywords.get("max_events") is None and (cost := math.ceil(model.step_cost)) > 1:
            lower: dict[str, Checked] = {"max_events": max(1, model.limits["max_events"] // cost)}
            return replace(model, **lower)
        return model

    @property
    def step_cost(self) -> float:
        """The most that a step may cost, where 1 takes `MAX_EVENTS` steps in about ten seconds.

        Only a model whose steps go through many states, reactions or recorded species exceeds 1.
        """
        return 1

    @cached_property
    def given(self) -> dict[str, Checked]:
        """The values of the fields that differ from their defaults, without the limits on one replicate.

        The fingerprint of a stored run is made from these alone, so adding a parameter to a model does not
        spoil the runs that are already stored.
        """
        return {name: getattr(self, name) for name in self.parameters() if self._is_given(name)}

    def _is_given(self, name: str) -> bool:
        about, value = self.parameters()[name], getattr(self, name)
        if isinstance(about.kind, Limit) or value is None:
            return False
        if about.default is None or about.default is REQUIRED:
            return True
        default = _checked_default(name, about)
        return value is not default and about.kind.text(value) != about.kind.text(default)

    @property
    def limits(self) -> dict[str, int]:
        """The limits on one replicate, such as `max_events`, by name."""
        return {
            name: getattr(self, name) for name, x in self.parameters().items() if isinstance(x.kind, Limit)
        }

    def _shown(self) -> Iterator[tuple[str, Kind, Checked]]:
        """The name, the kind and the value of each parameter that was given or is always shown."""
        for name, about in self.parameters().items():
            if about.always_shown or name in self.given:
                yield name, about.kind, getattr(self, name)

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number in the model, under names such as "birth" and "birth.FromParent.spread".

        A number that all replicates share is a scalar array. One that differs has a row for each replicate.
        """
        return {key: x for name, kind, value in self._shown() for key, x in kind.numbers(name, value).items()}

    def text(self) -> dict[str, str]:
        """Its parameters as text, by name. Users see this as `result.model`."""
        shown = (each for each in self._shown() if each[1].spelling is not Spelling.PYTHON_ONLY)
        return {name: kind.text(value) for name, kind, value in shown}

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, ParameterSpec]:
        """The model's flags, which are also its keys in a model file, with the declaration of each.

        Args:
            given: The names that the user has given. They matter where one entry changes the meaning of
                another, as `liability` makes `start` a number in place of a state.
        """
        return {
            name: x for name, x in cls.parameters().items() if x.kind.spelling is not Spelling.PYTHON_ONLY
        }

    @classmethod
    def is_own_driver(cls, name: str, given: Collection[str]) -> bool:
        """Whether, among the entries `given`, a driver's name means a part of the run and no other level."""
        return False

    @classmethod
    def of_entries(cls, entries: Mapping[str, object]) -> Self:
        """Make the model from the values of its flags, or of its keys in a model file."""
        return cls.of(**entries)


# In each level that has several models, the flag or key by which a user names one: `--kind discrete`.
VARIANT_KEYS = {"traits": "kind", "joint": "kind", "genomes": "resolution"}


def is_level_folder(name: str) -> bool:
    """Whether commands and studies store a level under this name, as with "genomes" or "traits_mass"."""
    return name in (*MODELS, TIME_COURSE) or re.fullmatch(r"traits_\w[\w.-]*", name) is not None


def model_for(level: str, variant: str | None, given: Collection[str]) -> type[Model]:
    """The model class that a command or a table of a model file asks for.

    That is the `variant` if the user named one. Otherwise it is the first model that the names of the `given`
    parameters select through `chosen_by`, and failing that the level's first model.
    """
    models = MODELS[level]
    if variant is None:
        chosen = (model for model in models.values() if any(name in given for name in model.chosen_by))
        return next(chosen, next(iter(models.values())))
    if not isinstance(variant, str) or variant not in models:
        raise ParameterError(nearest(str(variant), models, "value"), VARIANT_KEYS[level])
    return models[variant]


class _ExecutionSettings(Kind):
    accepts = "Execution"

    def checked(self, name: str, value: object) -> Execution:
        return checked_execution(value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(Keywords):
    """The keywords that every simulation takes beside those of its model, such as `seed` and `out`.

    Attributes:
        notes: What a command records in the stored run so that the run can be made again: its command line,
            and the tree file that it read. This is not a keyword of the public calls.
    """

    seed: int | None = parameter(
        None,
        Kind(accepts="int"),
        "The random seed, from 0 to 2**64 - 1. By default one is drawn, and kept as `result.seed`.",
    )
    replicates: int | Ids | None = parameter(
        None,
        Kind(accepts="int | range | ArrayLike"),
        "The number of replicates, or a range or array of their ids. By default it is the length of the "
        "parameters that are arrays, or else one for each input tree, or else 1. Given K trees or genomes, "
        "replicate `i` runs on number `i % K`.",
    )
    on_limit: str = parameter(
        "raise",
        Choice("raise", "flag"),
        'What to do when a replicate exceeds a limit such as `max_events`: "raise" an error, or "flag" it '
        "and keep it as a row with a non-zero `status`.",
    )
    out: str | PathLike[str] | None = parameter(
        None,
        Kind(accepts="str | PathLike"),
        "A folder to stream the result to, so that it need not fit in memory. The same call continues a run "
        "that was stopped there, and one with more replicates extends it.",
    )
    overwrite: bool = parameter(
        False,
        Switch(spelling=Spelling.PYTHON_ONLY),
        "Whether to replace a different run that `out` already holds.",
    )
    execution: Execution | None = parameter(
        None,
        _ExecutionSettings(),
        "How to run: the device, the cores and the chunks. It does not change the result.",
    )
    notes: Mapping[str, object] = field(default_factory=dict)


ORDINARY_ONLY = ("trace", "fossils")  # the keywords that pure functions lack


def public_call(model: type[Model], pure: bool = False) -> Callable[[_Call], _Call]:
    """A decorator for the public call of a model, which takes the model's parameters as `**keywords`.

    It lists every field of the model and of `Options` in the function's signature and in the "Args" of its
    docstring, so that `help`, editors and the reference show them. A `pure` function has no options, and
    its docstring points to the ordinary call.
    """

    def described(function: _Call) -> _Call:
        signature, every = (
            inspect.signature(function),
            model.parameters() | ({} if pure else Options.parameters()),
        )
        every = {name: x for name, x in every.items() if not (pure and name in ORDINARY_ONLY)}
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=x.default, annotation=x.annotation
            )
            for name, x in every.items()
            if name not in signature.parameters
        ]
        vars(function)["__signature__"] = signature.replace(parameters=own + keywords)
        if pure:
            return function
        lines = [
            textwrap.fill(f"{name}: {x.help}", 106, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, x in every.items()
        ]
        before, heading, example = inspect.cleandoc(function.__doc__ or "").partition("\n\nExample:")
        function.__doc__ = (
            "\n".join([before + "\n\nArgs:" * ("\nArgs:" not in before), *lines]) + heading + example
        )
        return function

    return described
