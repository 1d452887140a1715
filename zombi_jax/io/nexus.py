"""The trees of a NEXUS file, with their tips under their full names."""

from collections.abc import Iterator

from zombi_jax.io.newick import Written, newick_tree
from zombi_jax.io.tokens import END, WORD, Tokens


def nexus_trees(tokens: Tokens) -> Iterator[Written]:
    """The trees of every TREES block. The last block may lack its END, as in a run that is still going."""
    tokens.add_mark("=")
    block = ""
    taxa: list[list[str]] = []
    names: dict[str, str] = {}
    while tokens.kind != END:
        command = tokens.advance().upper()
        if command == "#NEXUS":
            taxa = []
        if command in ("#NEXUS", ";"):
            continue
        if command == "BEGIN":
            block, names = tokens.text.upper(), _names_of(taxa)
        elif command == "TAXLABELS":
            taxa.append(_rest(tokens))
        elif command == "TRANSLATE":
            names = {name: name for each in taxa for name in each} | _translation(tokens)
        elif command in ("TREE", "UTREE"):
            while tokens.kind == WORD:
                tokens.advance()
            _skip(tokens, "=", "the = of a TREE command")
            yield _translated(newick_tree(tokens), names)
            continue
        elif command in ("END", "ENDBLOCK"):
            block = ""
            continue
        line, words = tokens.line, {word.upper() for word in _rest(tokens)}
        # To pass over these would be to lose a tree, or its tips' names, without a word.
        if block in ("", "TREES") and (command == "(" or words & {"(", "TRANSLATE"}):
            raise ValueError(
                f"the command on line {line:,} holds a tree or a translate table out of place; "
                "end each command with a semicolon, and write a tree as `TREE name = (...);`"
            )


def _skip(tokens: Tokens, kind: str, wanted: str) -> str:
    if tokens.kind != kind:
        raise tokens.unexpected(wanted)
    return tokens.advance()


def _rest(tokens: Tokens) -> list[str]:
    """What is left of a command."""
    words = []
    while tokens.kind != ";":
        words.append(tokens.advance())
    return words


def _names_of(taxa: list[list[str]]) -> dict[str, str]:
    """Without a translate table, a tip is a taxon's name or else its number in the only list of taxa."""
    numbered = enumerate(taxa[0] if len(taxa) == 1 else (), 1)
    return {str(number): name for number, name in numbered} | {name: name for each in taxa for name in each}


def _translation(tokens: Tokens) -> dict[str, str]:
    table: dict[str, str] = {}
    while tokens.kind != ";":
        key = _skip(tokens, WORD, "a key of the translate table")
        if key in table:
            raise ValueError(f"the translate table has the key {key!r} twice")
        table[key] = _skip(tokens, WORD, f"the name that {key!r} stands for")
        if tokens.kind != ";":
            _skip(tokens, ",", f"the comma or semicolon after {table[key]!r} in the translate table")
    return {name: name for name in table.values()} | table


def _translated(tree: Written, names: dict[str, str]) -> Written:
    for tip in tree.tips() if names else ():
        label = tree.label[tip]
        if label.isdecimal() and label not in names:
            raise ValueError(f"tip {label} is a number that the translate table or the list of taxa lacks")
        tree.label[tip] = names.get(label, label)
    return tree
