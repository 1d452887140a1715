"""Finds and removes the export of any level, given only its folder."""

from pathlib import Path

from zombi_jax.genomes import export as of_genomes
from zombi_jax.io.files import remove_if_empty
from zombi_jax.results.export import exported, remove_files
from zombi_jax.sequences import export as of_sequences
from zombi_jax.species import export as of_species
from zombi_jax.traits import export as of_traits

# The files of each level, by the summary that every export of that level has.
_FILES: dict[str, tuple[str, ...]] = {"summary.tsv": ("summary.tsv",)} | {
    level.SUMMARY: level.FILES for level in (of_species, of_traits, of_genomes, of_sequences)
}


def exported_files(folder: Path) -> list[Path]:
    """The files that an export wrote in the folder of a level. The user's own files are not among them."""
    summaries = {path.name for path in exported(folder, _FILES)}
    if "summary.tsv" in summaries and folder.name not in ("summary", "arrays"):
        summaries.remove("summary.tsv")  # too common a name to claim elsewhere
    return exported(folder, sorted({name for summary in summaries for name in _FILES[summary]}))


def remove_export(folder: Path) -> None:
    """Delete those files, and then the folder if nothing else is in it."""
    if files := exported_files(folder):
        remove_files(folder, files)
        remove_if_empty([folder])
