"""What all models share: fields that are parameters, and the options of a run."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from zombi_jax.errors import ParameterError, nearest
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.models.kinds import Choice, Kind, Limit, Spelling, Switch

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.inputs.checks import Ids

REQUIRED: Any = inspect.Parameter.empty  # the default of a parameter that has none

# The models that have a command and a table in model files: by level, and then by variant.
MODELS: dict[str, dict[str, type[Model]]] = {}

_Call = TypeVar("_Call", bound=Callable[..., object])


@dataclass(frozen=True, eq=False)
class Parameter:
    """What is known of one field of a model.

    Attributes:
        default: As a user would give it. Passing None also asks for the default.
        help: For the docstring of the public call, and for `--help`.
        always_shown: Whether the text of a model has it even at its default.
        couples_families: Whether gene copies depend on each other once it leaves its default.
    """

    default: object
    kind: Kind
    help: str
    always_shown: bool = False
    couples_families: bool = False


def parameter(default: object, kind: Kind, help: str, **marks: bool) -> Any:
    """Declare a field of a model. The arguments are those of `Parameter`."""
    return field(metadata={"parameter": Parameter(default, kind, help, **marks)})


def trace_parameter() -> Any:
    """The field `trace` of a model that takes Gillespie steps."""
    help = "Whether to record every step with its propensities, as `result.trace`."
    return parameter(False, Switch(spelling=Spelling.PYTHON_ONLY), help)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Within it, an error of a value is the error of the parameter with this name."""
    try:
        yield
    except ParameterError as error:
        error.parameter = name
        raise
    except (ValueError, TypeError) as error:
        raise ParameterError(str(error), name) from None


@cache
def _checked_default(name: str, about: Parameter) -> object:
    return None if about.default is None else about.kind.checked(name, about.default)


@dataclass(frozen=True, kw_only=True, eq=False)
class Keywords:
    """A frozen object that is made from users' keywords by `of`. Its fields hold checked values."""

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        """Its fields by name."""
        return {each.name: each.metadata["parameter"] for each in fields(cls) if each.metadata}

    @classmethod
    def of(cls, **keywords: object) -> Self:
        """Check each keyword by the kind of its field, and then all of them together."""
        known, values = cls.parameters(), dict[str, Any]()
        if odd := [name for name in keywords if name not in known]:
            raise ParameterError(nearest(odd[0], known, "keyword"), odd[0])
        for name, about in known.items():
            if (value := keywords.get(name)) is not None:
                with blaming(name):
                    values[name] = about.kind.checked(name, value)
            elif about.default is REQUIRED:
                raise ParameterError(f"{name} must be given", name)
            else:
                values[name] = _checked_default(name, about)
        return cls(**values).completed()

    def completed(self) -> Self:
        """Refuse fields that contradict each other, and fill in defaults that follow from other fields."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(Keywords):
    """A model: all that decides a replicate, apart from its seed, its id and what it runs on.

    A subclass that sets `variant` joins the command and the table of its `level`.

    Attributes:
        level: The name of the command, of the table in a model file, and of the stored folder.
        variant: Its name among the models of its level.
        chosen_by: The parameters whose presence selects it, if no variant is named.
    """

    level: ClassVar[str]
    variant: ClassVar[str]
    chosen_by: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "variant" in vars(cls):
            MODELS.setdefault(cls.level, {})[cls.variant] = cls

    @cached_property
    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, but for the limits. They make up the fingerprint."""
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
        """The limits on one replicate, by name."""
        return {
            name: getattr(self, name) for name, x in self.parameters().items() if isinstance(x.kind, Limit)
        }

    def _shown(self) -> Iterator[tuple[str, Kind, Any]]:
        for name, about in self.parameters().items():
            if about.always_shown or name in self.given:
                yield name, about.kind, getattr(self, name)

    def numbers(self) -> dict[str, np.ndarray]:
        """Its numbers by name. One that differs between replicates has them on its first axis."""
        return {key: x for name, kind, value in self._shown() for key, x in kind.numbers(name, value).items()}

    def text(self) -> dict[str, str]:
        """Its parameters as text, which is what `result.model` gives."""
        shown = (each for each in self._shown() if each[1].spelling is not Spelling.PYTHON_ONLY)
        return {name: kind.text(value) for name, kind, value in shown}

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, Parameter]:
        """Its flags, which are also its keys in a model file. Some are spelled by what else is `given`."""
        return {
            name: x for name, x in cls.parameters().items() if x.kind.spelling is not Spelling.PYTHON_ONLY
        }

    @classmethod
    def of_entries(cls, entries: Mapping[str, object]) -> Self:
        """The model that some flags, or some keys of a model file, describe."""
        return cls.of(**entries)


# The flag and the key that name the variant, in the levels that have several models.
VARIANT_KEYS = {"traits": "kind", "genomes": "resolution"}


def is_level_folder(name: str) -> bool:
    """Whether commands and studies store a level in a folder of this name."""
    return name in MODELS or re.fullmatch(r"traits_\w[\w.-]*", name) is not None


def model_for(level: str, variant: str | None, given: Collection[str]) -> type[Model]:
    """The model of a level that is named, or else that some parameters select, or else its first."""
    models = MODELS[level]
    if variant is None:
        chosen = (model for model in models.values() if any(name in given for name in model.chosen_by))
        return next(chosen, next(iter(models.values())))
    if not isinstance(variant, str) or variant not in models:
        raise ParameterError(nearest(str(variant), models, "value"), VARIANT_KEYS[level])
    return models[variant]


class _Settings(Kind):
    def checked(self, name: str, value: object) -> Execution:
        return checked_execution(value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(Keywords):
    """The keywords that every simulation takes beside those of its model.

    Attributes:
        notes: What a command wants stored with the run: its own words, and the tree file that it read.
    """

    seed: int | None = parameter(
        None,
        Kind(accepts="int | None"),
        "From 0 to 2**64 - 1. With None one is drawn, and `result.seed` tells it.",
    )
    replicates: int | Ids | None = parameter(
        None,
        Kind(accepts="int | Ids | None"),
        "A count, or a range or array of ids. By default the length of the arrays, or one for each tree. "
        "Of K trees or genomes, replicate `i` runs on number `i % K`.",
    )
    on_limit: str = parameter(
        "raise",
        Choice("raise", "flag"),
        'With "flag", a replicate that passes a limit stays as a row with a non-zero status.',
    )
    out: str | PathLike[str] | None = parameter(
        None,
        Kind(accepts="str | PathLike | None"),
        "A folder to stream the result to, so that it need not fit in memory. The same call continues a run "
        "that was stopped there, and one with more replicates extends it.",
    )
    overwrite: bool = parameter(False, Kind(accepts="bool"), "Whether to replace another run in `out`.")
    execution: Execution | None = parameter(
        None, _Settings(accepts="Execution | None"), "How to run. Nothing in it changes the result."
    )
    notes: Mapping[str, object] = field(default_factory=dict)


def public_call(model: type[Model]) -> Callable[[_Call], _Call]:
    """Give a function that takes `**keywords` the signature and the documentation of a model's fields."""

    def described(function: _Call) -> _Call:
        signature, every = inspect.signature(function), model.parameters() | Options.parameters()
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=x.default, annotation=x.kind.accepts
            )
            for name, x in every.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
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
