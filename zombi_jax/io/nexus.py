"""Reads the commands of a NEXUS file as lists of words, or as names with their values."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from zombi_jax.io.tokens import END, Tokens


class Assignment(NamedTuple):
    """A command such as `charset gene = 1-300;`, with its keyword in lower case.

    Its value has a blank between any two words or marks.
    """

    line: int
    keyword: str
    name: str
    value: str


def read_text(path: Path) -> str:
    """The text of a file in UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as that") from None


def is_nexus(text: str) -> bool:
    """Whether a text starts like a NEXUS file, or like one of its blocks."""
    return bool(re.match(r"\s*(#nexus|begin\s+\w+\s*;)", text[:1000], re.IGNORECASE))


def commands(text: str) -> Iterator[list[tuple[int, str]]]:
    """The words of each command of a NEXUS file, with the numbers of their lines."""
    tokens = Tokens(text)
    tokens.add_mark("=")
    while tokens.kind != END:
        words = []
        while tokens.kind != ";":
            words.append((tokens.line, tokens.advance()))
        tokens.advance()
        yield words


def assignments(text: str, *keywords: str) -> Iterator[Assignment]:
    """The commands that start with one of these keywords, each of which must give a value to a name."""
    for command in filter(None, commands(text.replace("\u00a0", " "))):
        (line, keyword), words = command[0], [word for _, word in command[1:]]
        if keyword.lower() in keywords:
            words = words[words[:1] == ["*"] :]  # a star marks the default among several
            if words[1:2] != ["="]:
                raise ValueError(
                    f"line {line:,} has {' '.join(words)!r:.60} after {keyword}, and not NAME = ..."
                )
            yield Assignment(line, keyword.lower(), words[0], " ".join(words[2:]))
