"""Reads the entries of `[sequences]` that may hold IQ-TREE's notation or name a file.

Such text is made into a model or a table here, while the parameters and the folder of the study are at hand.
"""

from collections.abc import Callable, Mapping

from zombi_jax.io.named_files import is_named_file
from zombi_jax.models.kinds import Spelling
from zombi_jax.sequences.calls import is_call, named_model
from zombi_jax.sequences.charsets import read_partitions
from zombi_jax.sequences.model_files import read_profiles
from zombi_jax.sequences.model_strings import names_in_braces, parse_model
from zombi_jax.study.expressions import ExpressionReader, Value, stacked
from zombi_jax.study.model_file import TomlValue


def _model(value: TomlValue, reader: ExpressionReader) -> Value:
    return named_model(value)() if isinstance(value, str) and not is_call(value) else reader.entry(value)


def _partitions(value: TomlValue, reader: ExpressionReader) -> Value:
    if isinstance(value, str) and (not is_call(value) or is_named_file(value)):
        return read_partitions(value)
    if isinstance(value, list) and all(isinstance(row, list) and row for row in value):
        return [[_model(first, reader), *reader.entry(others)] for first, *others in value]
    rows = reader.entry(value)
    for row in rows if isinstance(rows, list) else ():
        if isinstance(row, list) and row and isinstance(row[0], str):
            row[0] = parse_model(row[0])
    return rows


def _profiles(value: TomlValue, reader: ExpressionReader) -> Value:
    if isinstance(value, dict):  # TOML has no keys that are numbers
        return {int(k) if k.isdecimal() else k: _profiles(x, reader) for k, x in value.items()}
    if isinstance(value, str) and (not is_call(value) or is_named_file(value)):
        return read_profiles(value)
    return stacked(reader.entry(value))


READERS: dict[Spelling, Callable[[TomlValue, ExpressionReader], Value]] = {
    Spelling.SUBSTITUTION_MODEL: _model,
    Spelling.PARTITIONS: _partitions,
    Spelling.PROFILES: _profiles,
}


def names_in_models(entries: Mapping[Spelling, TomlValue]) -> set[str]:
    """The names that may stand for parameters in the braces of the models among some entries."""
    return names_in_braces(str([value for spelling, value in entries.items() if spelling in READERS]))
