"""Finds and removes the exported text files of any level, given only the folder that they are in."""

from pathlib import Path

from zombi_jax.coalescent import export as of_coalescent
from zombi_jax.genomes import export as of_genomes
from zombi_jax.gillespie import course
from zombi_jax.gillespie import export as of_processes
from zombi_jax.io.files import remove_if_empty
from zombi_jax.models.fields import is_level_folder
from zombi_jax.results.export import exported, remove_files
from zombi_jax.sequences import export as of_sequences
from zombi_jax.species import export as of_species
from zombi_jax.store.origin import SUMMARY
from zombi_jax.traits import export as of_traits

# The names of the files that each level can export. The key is the level's summary file, which every one of
# its exports has, and so shows which level a folder is of.
_FILES: dict[str, tuple[str, ...]] = {
    "summary.tsv": ("summary.tsv",),
    course.DISTRIBUTION_FILE: course.FILES,
} | {
    level.SUMMARY: level.FILES
    for level in (of_species, of_traits, of_genomes, of_coalescent, of_sequences, of_processes)
}


def exported_files(folder: Path) -> list[Path]:
    """The files that an export wrote in the folder of a level. The user's own files are not among them."""
    summaries = {path.name for path in exported(folder, _FILES)}
    if "summary.tsv" in summaries and folder.name not in ("summary", "arrays"):
        summaries.remove("summary.tsv")  # too common a name to claim elsewhere
    return exported(folder, sorted({name for summary in summaries for name in _FILES[summary]}))


def exports_in(directory: Path) -> list[Path]:
    """The folders within a directory in which the command `export` has put a level."""
    levels = (x for x in sorted(directory.glob("*")) if is_level_folder(x.name) or x.name == SUMMARY)
    return [folder for folder in levels if exported_files(folder)]


def remove_export(folder: Path) -> None:
    """Delete the files of a level's export, and then the folder if nothing else is in it."""
    if files := exported_files(folder):
        remove_files(folder, files)
        remove_if_empty([folder])
