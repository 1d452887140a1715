"""Writes `docs/reference.md` from the docstrings of the public names. Run it after changing one of them."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_origin

PAGE = Path(__file__).with_name("reference.md")
MODULES = [
    "zombi_jax",
    "species",
    "lineages",
    "traits",
    "joint",
    "genomes",
    "coalescent",
    "sequences",
    "gillespie",
    "rates",
    "rates.scope",
    "rates.modifiers",
    "study",
    "stats",
    "encode",
    "convert",
    "inference",
    "pure",
    "validate",
]
# A method that takes or gives one of these works on raw columns, and serves the library itself.
_INTERNAL = re.compile(r"\b(Part|Table|Hosts|Forest|slice|Ids)\b")
HEAD = """# Reference

Every public name, with its docstring. The [other pages](../README.md#manual) explain the models.
`python docs/build_reference.py` writes this page.
"""


def _signature(value: object) -> str:
    """The arguments and their defaults."""
    every = inspect.signature(value).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in every if x.name != "self"]))


def _markdown(docstring: str) -> str:
    """A docstring with its sections as lists, and its example as code."""
    text, _, example = docstring.partition("\n\nExample:\n")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"*\1*\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}([\w, *]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return text + f"\n\n```python\n{inspect.cleandoc(chr(10) + example)}\n```" * bool(example)


def _members(kind: type) -> Iterator[str]:
    """A line for each public method and property that a class of ours documents."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("zombi_jax")]
    for name, member in sorted({name: x for base in ours for name, x in vars(base).items()}.items()):
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isfunction(member)) or not member.__doc__:
            continue
        if is_property or not _INTERNAL.search(str(inspect.signature(member))):
            summary = " ".join(inspect.cleandoc(member.__doc__).partition("\n\n")[0].split())
            yield f"- `.{name}{'' if is_property else _signature(member)}`: {summary}"


def _entry(title: str, value: object) -> Iterator[str]:
    yield f"### `{title}`"
    is_class = isinstance(value, type)
    if not is_class or re.search(r"^Args:", inspect.cleandoc(value.__doc__ or ""), re.MULTILINE):
        yield f"```text\n{title}{_signature(value)}\n```"
    yield _markdown(inspect.cleandoc(value.__doc__ or ""))
    if is_class and (members := "\n".join(_members(value))):
        yield f"*Methods and properties*\n\n{members}"


def reference() -> str:
    """The text of the page."""
    blocks, seen = [HEAD.strip()], []
    for name in MODULES:
        module = import_module(name if name == "zombi_jax" else f"zombi_jax.{name}")
        blocks += [f"## `{name}`", inspect.cleandoc(module.__doc__)]
        for public in module.__all__:
            value = getattr(module, public)
            if callable(value) and not get_origin(value) and value not in seen:  # a union is no call
                seen.append(value)
                blocks += _entry(f"{name}.{public}", value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
