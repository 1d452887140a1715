"""Fingerprints: digests of models and of users' functions, by which a stored run is told from any other.

A function's fingerprint covers its code, its defaults, the variables that it reads from enclosing scopes and
from its module, the files and environment variables that it names, and all of that again for the functions
that it calls. Installed libraries count by name only.
"""

import builtins
import copyreg
import dis
import io
import os
import re
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial, reduce
from hashlib import file_digest, sha256
from importlib import import_module
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.errors import UnknowableError
from zombi_jax.execution import Execution
from zombi_jax.models.fields import is_level_folder
from zombi_jax.results.digests import content_digest
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.store.origin import SUMMARY

_OURS = str(Path(zombi_jax.__file__).parent)
_INSTALLED = tuple(
    os.path.join(folder, "")  # noqa: PTH118
    for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), _OURS)
)
_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"}
# These differ in every process. SciPy's distributions hold NumPy's global generator, even if they never draw.
_OF_THE_PROCESS = os.environ, np.random.random_sample.__self__  # type: ignore[attr-defined]
_PLAIN = type(None), type(...), bool, int, float, complex, bytes, range, slice


def _variables(code: CodeType) -> Iterator[tuple[str, ...]]:
    """The variables that some code reads from outside, each with the attributes that it takes at once."""
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if chain:
                yield tuple(chain)
            chain = [step.argval] if step.opname in _VARIABLE_LOADS else []


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _cells(function: FunctionType) -> dict[str, object]:
    """What a function closes over, but for variables that have no value yet."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells


def _file_of(module: ModuleType) -> str | None:
    """Where a module is. A package without `__init__.py` has only a folder."""
    return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)


def _on_disk(name: str | PurePath, out: Path | None) -> object:
    """What a name stands for on the disk: the content of a file, or the runs in a folder."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                return file_digest(file, "sha256").hexdigest()
        if name and path.is_dir():
            # A folder of parts is named by its run's recipe, and keeps its name when the run is extended.
            levels = [path, *(x for x in path.iterdir() if is_level_folder(x.name) or x.name == SUMMARY)]
            parts = (x for folder in levels if folder.resolve() != out for x in folder.glob("parts-*"))
            return sorted(str(x.relative_to(path)) for x in parts) or None
    return None


def _is_only_shown(value: object) -> bool:
    """Whether it is a way to tell the user something, which can change no result."""
    if any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return True
    is_for_writing = isinstance(value, io.IOBase) and not value.closed and not value.readable()
    return is_for_writing or type(value).__module__.partition(".")[0] == "tqdm"


class Fingerprinter:
    """Gives the digests of values.

    Args:
        by_replicate: The arrays that have a row for each replicate. Only their first `count` rows enter a
            digest, so that a longer run has the same fingerprint for the replicates that it shares.
        function: The user's function whose values are digested, if any. Its package then counts as the
            user's code even if it is installed, and results count by their content. In a model, a result is
            an input of the run, which has a digest of its own.
        out: The folder that the function's own results go to, which it does not read.
    """

    def __init__(
        self,
        by_replicate: Collection[np.ndarray] = (),
        count: int = 0,
        function: object = None,
        out: Path | None = None,
    ) -> None:
        self._out = out and out.expanduser().resolve()
        self._by_replicate, self._count = {id(each) for each in by_replicate}, count
        self._is_of_function = function is not None
        inner = getattr(function, "func", function)
        self._package = str(getattr(inner, "__module__", "")).partition(".")[0]
        # By id: the object, which must stay alive to keep its id, and its digest.
        self._seen: dict[int, tuple[object, str]] = {}
        self._inputs: list[int] = []

    def digest(self, value: object) -> str:
        """A digest that is the same for equal values in any process. It may raise `UnknowableError`."""
        try:
            return self._digest(value)
        except RecursionError:
            raise UnknowableError("an object that is nested too deeply") from None

    def digests_within(self, function: object) -> dict[str, str]:
        """The digests of a function's code and of each value that it reads, so that a change has a name."""
        values: dict[str, object] = {"its code": function}
        if isinstance(function, partial):
            given = {f"argument {index}": x for index, x in enumerate(function.args)} | function.keywords
            return self.digests_within(function.func) | self.digests(given)
        if isinstance(function, FunctionType) and not self._is_of_a_library(function):
            defaults = function.__defaults__, function.__kwdefaults__
            values = self._read_by(function) | {"its code": function.__code__, "its defaults": defaults}
        return self.digests(values)

    def digests(self, values: Mapping[str, object]) -> dict[str, str]:
        """A digest of each of some named values."""
        found = {}
        for name, value in values.items():
            try:
                found[name] = self.digest(value)
            except UnknowableError as error:
                raise UnknowableError(f"{error} (through {name})") from None
        return found

    def _digest(self, value: object) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"a cycle through {type(value).__name__}"
            self._seen[id(value)] = value, sha256(repr(self._content(value)).encode()).hexdigest()[:32]
        return self._seen[id(value)][1]

    def _each(self, *values: object) -> list[str]:
        return list(map(self._digest, values))

    def _content(self, value: Any) -> object:
        """What a value consists of, as nested text."""
        if type(value) is str or isinstance(value, PurePath):
            if not self._is_of_function:
                return str(value)
            variable = os.environ.get(str(value)) if re.fullmatch("[A-Z][A-Z0-9_]+", str(value)) else None
            return str(value), _on_disk(value, self._out), variable
        if type(value) in (list, tuple):
            return type(value).__name__, self._each(*value)
        if type(value) in (set, frozenset):
            return sorted(self._each(*value))
        if type(value) in (dict, MappingProxyType):
            return [self._each(*item) for item in value.items()]
        if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, Ensemble) or hasattr(type(value), "as_ensemble"):
            return self._result(value)
        if isinstance(value, CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_names, shape, self._each(*value.co_consts)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self._each(value.__func__, value.__self__)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        return self._object(value)

    def _array(self, value: Any) -> object:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value[: self._count] if id(value) in self._by_replicate else value)
        if array.dtype.hasobject:
            return array.shape, self._each(*array.flat)
        return (
            array.shape,
            str(array.dtype),
            sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest(),
        )

    def _result(self, result: Any) -> object:
        if not self._is_of_function:
            self._inputs.append(id(result))
            return "input", len(self._inputs)
        whole = result if isinstance(result, Ensemble) else result.as_ensemble()
        return content_digest(whole, np.arange(len(whole))), self._digest(getattr(whole, "given_trees", None))

    def _is_installed(self, module: str | None, file: str | None) -> bool:
        """Whether some code is of a library, and not the user's own."""
        if file is None or file.startswith((_OURS, "<frozen")):
            return module != "__main__"
        return file.startswith(_INSTALLED) and str(module).partition(".")[0] != self._package

    def _read_by(self, function: FunctionType) -> dict[str, object]:
        """The variables that a function of the user reads. Of `args.seed`, the rest of `args` is left out."""
        scope, found = function.__globals__ | _cells(function), dict[str, object]()
        for code in _nested(function.__code__):
            for name, *attributes in _variables(code):
                if name in scope:
                    try:
                        found[".".join([name, *attributes])] = reduce(_attribute, attributes, scope[name])
                    except Exception:
                        found[name] = scope[name]
            found |= self._imported_by(code)
        # A file in a folder that it reads, as in `DATA / "table.csv"`.
        words = [x for code in _nested(function.__code__) for x in code.co_consts if isinstance(x, str)]
        folders = {name: x for name, x in found.items() if isinstance(x, str | PurePath)}
        files = {f"{name}/{word}": Path(x, word) for name, x in folders.items() for word in words}
        return found | {name: path for name, path in files.items() if os.path.isfile(path)}  # noqa: PTH113

    def _imported_by(self, code: CodeType) -> dict[str, object]:
        """What some code may take from the modules of the user that it imports as it runs."""
        found: dict[str, object] = {}
        modules = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
        for name in modules:
            with suppress(ImportError, ValueError):
                if not self._is_installed(name, _file_of(module := import_module(name))):
                    found |= {f"{name}.{x}": vars(module)[x] for x in code.co_names if x in vars(module)}
                    # Its submodules, which are looked at in their turn, need not be imported yet.
                    modules += [f"{name}.{x}" for x in code.co_names if hasattr(module, "__path__")]
        return {name: value for name, value in found.items() if not isinstance(value, ModuleType)}

    def _is_of_a_library(self, function: FunctionType) -> bool:
        return self._is_installed(function.__globals__.get("__name__"), function.__code__.co_filename)

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        if self._is_of_a_library(function):
            # What a library makes of a user's function, as `jax.vmap` does, holds that function.
            held = (
                getattr(function, "__wrapped__", _cells(function)) if "<locals>" in code.co_qualname else None
            )
            return function.__name__, self._digest(held)
        return self._each(code, function.__defaults__, function.__kwdefaults__, self._read_by(function))

    def _namespace(self, space: type | ModuleType) -> object:
        """A class or a module."""
        module = space if isinstance(space, ModuleType) else None
        with suppress(ImportError):
            module = module or import_module(space.__module__)
        # A class that `exec` defines may claim to be built in, but no built-in one has this entry.
        is_defined = module is builtins and "__module__" in vars(space)
        if module and not is_defined and self._is_installed(module.__name__, _file_of(module)):
            return space.__name__
        members = {
            name: x
            for name, x in vars(space).items()
            if isinstance(x, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return self._each(members, getattr(space, "__bases__", ()))

    def _object(self, value: Any) -> object:
        kind = type(value)
        if (
            isinstance(value, Execution)
            or _is_only_shown(value)
            or any(value is each for each in _OF_THE_PROCESS)
        ):
            return None
        if kind.__module__.startswith("zombi_jax."):
            if hasattr(kind, "identity"):
                return self._digest(value.identity())
            if hasattr(value, "__dict__"):
                own = {
                    k: x
                    for k, x in vars(value).items()
                    if not isinstance(getattr(kind, k, 0), cached_property)
                }
                return kind.__name__, self._digest(own)
        if isinstance(value, property | cached_property):
            return self._digest(value.fget if isinstance(value, property) else value.func)
        if (callable(value) or kind is classmethod) and hasattr(value, "__wrapped__"):
            return kind.__name__, self._digest(value.__wrapped__)
        # What it would take to copy the object is all that it holds. Nothing is pickled or unpickled.
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
            parts = (
                [recipe]
                if isinstance(recipe, str)
                else [list(x) if isinstance(x, Iterator) else x for x in recipe]
            )
        except Exception:
            raise UnknowableError(f"an object of the type {kind.__module__}.{kind.__qualname__}") from None
        return self._each(*parts)


def _attribute(holder: object, name: str) -> object:
    """An attribute, or its holder if it is a method written in C, which tells nothing of the holder."""
    value = getattr(holder, name)
    is_bound_builtin = getattr(value, "__self__", None) is holder and not isinstance(value, MethodType)
    return holder if is_bound_builtin and not isinstance(holder, ModuleType) else value


def digests_of(
    values: Mapping[str, object], by_replicate: Collection[np.ndarray] = (), count: int = 0
) -> dict[str, str]:
    """A digest of each of some values. The other arguments are those of `Fingerprinter`."""
    return Fingerprinter(by_replicate, count).digests(values)
