"""Fingerprints: digests of models and of users' functions, which tell a stored run from any other.

A stored run is continued only if the fingerprint of the new call equals the one that it was begun with. So a
fingerprint must be the same for equal values in any process, and must change with anything that can change a
result.

For a model that is simple. For a Python function, as in `map_replicates`, the fingerprint covers its code,
its defaults, the variables that it reads from enclosing scopes and from its module, the files and environment
variables that it names, and all of that again for the functions that it calls. Installed libraries count by
name only.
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
from hashlib import sha256
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.errors import UnknowableError
from zombi_jax.execution import Execution
from zombi_jax.io.files import digest_of_file
from zombi_jax.models.fields import is_level_folder
from zombi_jax.results.digests import content_digest
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.store.origin import SUMMARY

_OURS = str(Path(zombi_jax.__file__).parent)
# The folders of installed libraries, each with a final slash.
_INSTALLED = tuple(
    os.path.join(folder, "")  # noqa: PTH118
    for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), _OURS)
)
_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"}
# These differ in every process, and are left out: the environment as a whole, and NumPy's global generator,
# which SciPy's distributions hold even if they never draw.
_OF_THE_PROCESS = os.environ, np.random.random_sample.__self__  # type: ignore[attr-defined]
# The types whose `repr` says all about a value.
_PLAIN = type(None), type(...), bool, int, float, complex, bytes, range, slice


def _variables(code: CodeType) -> Iterator[tuple[str, ...]]:
    """The outside variables that some code reads, with attributes: `args.seed` is ("args", "seed")."""
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if chain:
                yield tuple(chain)
            chain = [step.argval] if step.opname in _VARIABLE_LOADS else []


def _imports(code: CodeType) -> Iterator[str]:
    """The modules that some code imports in its own body, with leading dots if the import is relative."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # An import first loads its number of dots, and then the names that it takes from the module.
    for dots, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield "." * dots.argval + step.argval


def _nested(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of all the functions and comprehensions that are defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _closure(function: FunctionType) -> dict[str, object]:
    """The variables that a function closes over, by name, without those that have no value yet."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells


def _file_of(module: ModuleType) -> str | None:
    """The file of a module, or the folder of a package that has no `__init__.py`."""
    return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)


def _on_disk(name: str | PurePath, out: Path | None) -> object:
    """What a string names on the disk: the digest of a file, the stored runs in a folder, or else None.

    A run in the folder `out` is left out, since that is the one being written.
    """
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(name).expanduser()).is_file():
            return digest_of_file(path)
        if name and path.is_dir():
            # A folder of parts is named by its run's recipe, and keeps its name when the run is extended.
            levels = [path, *(x for x in path.iterdir() if is_level_folder(x.name) or x.name == SUMMARY)]
            parts = (x for folder in levels if folder.resolve() != out for x in folder.glob("parts-*"))
            return sorted(str(x.relative_to(path)) for x in parts) or None
    return None


def _is_only_shown(value: object) -> bool:
    """Whether a value is only a way to show output, such as stdout, a log file or a progress bar."""
    if any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return True
    is_for_writing = isinstance(value, io.IOBase) and not value.closed and not value.readable()
    return is_for_writing or type(value).__module__.partition(".")[0] == "tqdm"


class Fingerprinter:
    """Computes the digests of values, by walking through all that each one holds.

    Args:
        by_replicate: The arrays that have a row for each replicate. Only their first `count` rows enter a
            digest, so that a longer run has the same fingerprint for the replicates that it shares with a
            shorter one.
        count: That number of rows.
        function: The user's function that is being fingerprinted, or None for a model. With a function, its
            package counts as the user's own code even if it is installed, and any simulation result that it
            reads counts by its content. In a model, such a result is an input of the run, which has a
            separate digest.
        out: The folder that the function's own results go to. Its content is left out.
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
        """The digest of a value, which is the same for equal values in any process.

        Raises:
            UnknowableError: If the value holds something whose content cannot be read, such as a lock.
        """
        try:
            return self._digest(value)
        except RecursionError:
            raise UnknowableError("an object that is nested too deeply") from None

    def digests_within(self, function: object) -> dict[str, str]:
        """A digest of a function's code and one of each value that it reads, so a refusal can name it."""
        values: dict[str, object] = {"its code": function}
        if isinstance(function, partial):
            given = {f"argument {index}": x for index, x in enumerate(function.args)} | function.keywords
            return self.digests_within(function.func) | self.digests(given)
        if isinstance(function, FunctionType) and not self._is_of_a_library(function):
            defaults = function.__defaults__, function.__kwdefaults__
            values = self._read_by(function) | {"its code": function.__code__, "its defaults": defaults}
        return self.digests(values)

    def digests(self, values: Mapping[str, object]) -> dict[str, str]:
        """The digest of each of some values, under the same names."""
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
        """What a value consists of, as nested text and digests. Its `repr` is what gets hashed."""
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
        if isinstance(value, np.generic):
            return self._array(np.asarray(value))
        if type(value) in (np.ndarray, np.memmap) or isinstance(value, jax.Array):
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

    def _array(self, value: np.ndarray | jax.Array) -> object:
        """An array's shape, type and data."""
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
        """A simulation result, or one replicate of it."""
        if not self._is_of_function:
            self._inputs.append(id(result))
            return "input", len(self._inputs)
        whole = result if isinstance(result, Ensemble) else result.as_ensemble()
        return content_digest(whole, np.arange(len(whole))), self._digest(getattr(whole, "given_trees", None))

    def _is_installed(self, module: str | None, file: str | None) -> bool:
        """Whether the module with this name and file belongs to a library, and is not the user's own."""
        if file is None or file.startswith((_OURS, "<frozen")):
            return module != "__main__"
        return file.startswith(_INSTALLED) and str(module).partition(".")[0] != self._package

    def _read_by(self, function: FunctionType) -> dict[str, object]:
        """The outside values that a user's function reads, by name. Of `args.seed` only the seed counts."""
        scope, found = function.__globals__ | _closure(function), dict[str, object]()
        for code in _nested(function.__code__):
            for name, *attributes in _variables(code):
                if name in scope:
                    try:
                        found[".".join([name, *attributes])] = reduce(_attribute, attributes, scope[name])
                    except Exception:
                        found[name] = scope[name]
            found |= self._imported_by(code, function.__globals__.get("__package__"))
        # A file in a folder that it reads, as in `DATA / "table.csv"`.
        words = [x for code in _nested(function.__code__) for x in code.co_consts if isinstance(x, str)]
        folders = {name: x for name, x in found.items() if isinstance(x, str | PurePath)}
        files = {f"{name}/{word}": Path(x, word) for name, x in folders.items() for word in words}
        return found | {name: path for name, path in files.items() if os.path.isfile(path)}  # noqa: PTH113

    def _imported_by(self, code: CodeType, package: str | None) -> dict[str, object]:
        """The values that some code may take from the user's modules, through imports in its own body."""
        found: dict[str, object] = {}
        modules = list(_imports(code))
        for name in modules:
            with suppress(ImportError, ValueError):
                name = resolve_name(name, package)
                if not self._is_installed(name, _file_of(module := import_module(name))):
                    found |= {f"{name}.{x}": vars(module)[x] for x in code.co_names if x in vars(module)}
                    # Its submodules, which are looked at in their turn, need not be imported yet.
                    modules += [f"{name}.{x}" for x in code.co_names if hasattr(module, "__path__")]
        return {name: value for name, value in found.items() if not isinstance(value, ModuleType)}

    def _is_of_a_library(self, function: FunctionType) -> bool:
        return self._is_installed(function.__globals__.get("__name__"), function.__code__.co_filename)

    def _function(self, function: FunctionType) -> object:
        """A user's function counts with all that it reads, and a library's by its name."""
        code = function.__code__
        if self._is_of_a_library(function):
            # What a library makes of a user's function, as `jax.vmap` does, holds that function.
            held = (
                getattr(function, "__wrapped__", _closure(function))
                if "<locals>" in code.co_qualname
                else None
            )
            return function.__name__, self._digest(held)
        return self._each(code, function.__defaults__, function.__kwdefaults__, self._read_by(function))

    def _namespace(self, space: type | ModuleType) -> object:
        """A user's class or module counts with all its members, and a library's by its name."""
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
        """Any other object. One of our own may say what counts of it, with a method `identity`."""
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
        # The copy protocol lists all that an object holds. Only that list is used: nothing is pickled.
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
    """An attribute, or the object itself for a method written in C, which tells nothing of its object."""
    value = getattr(holder, name)
    is_bound_builtin = getattr(value, "__self__", None) is holder and not isinstance(value, MethodType)
    return holder if is_bound_builtin and not isinstance(holder, ModuleType) else value


def digests_of(
    values: Mapping[str, object], by_replicate: Collection[np.ndarray] = (), count: int = 0
) -> dict[str, str]:
    """A digest of each of some values. The other arguments are those of `Fingerprinter`."""
    return Fingerprinter(by_replicate, count).digests(values)
