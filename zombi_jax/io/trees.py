"""Parses Newick and NEXUS trees. Labels and lengths stay text, which the package `trees` interprets."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from zombi_jax.io.text import restored_word
from zombi_jax.io.tokens import END, WORD, Tokens


class ParsedTree(NamedTuple):
    """A tree as its file writes it. Each list has an item for each node, in preorder.

    Attributes:
        parent: The index of the node's parent, or -1 for the root.
        label: The node's label, or "".
        length: The text of the node's branch length, or "".
        line: The line on which the tree starts.
        unrooted: Whether the tree is marked `[&U]`.
    """

    parent: list[int]
    label: list[str]
    length: list[str]
    line: int
    unrooted: bool

    def tips(self) -> list[int]:
        """The indices of the tips. In preorder, any other node is followed by one of its daughters."""
        return [node for node, following in enumerate([*self.parent[1:], -1]) if following != node]

    def with_one_daughter(self) -> list[int]:
        """The indices of the nodes that have exactly one daughter."""
        return [node for node, count in Counter(self.parent[1:]).items() if count == 1]


def newick_tree(tokens: Tokens) -> ParsedTree:
    """Read one tree, up to its semicolon."""
    tree = ParsedTree([], [], [], tokens.line, any(text.strip().upper() == "&U" for text in tokens.comments))
    node = -1
    while True:
        node = _descend(tokens, tree, node)
        _read_label_and_length(tokens, tree, node)
        while tokens.kind == ")" and node:
            tokens.advance()
            node = tree.parent[node]
            _read_label_and_length(tokens, tree, node)
        if tokens.kind != "," or not node:
            _check_end(tokens, tree, node)
            return tree
        tokens.advance()
        node = tree.parent[node]


def _descend(tokens: Tokens, tree: ParsedTree, parent: int) -> int:
    """Add a daughter of `parent`, and its first descendants down to a tip. Returns that tip."""
    while True:
        tree.parent.append(parent)
        tree.label.append("")
        tree.length.append("")
        parent = len(tree.parent) - 1
        if tokens.kind != "(":
            return parent
        tokens.advance()


def _read_label_and_length(tokens: Tokens, tree: ParsedTree, node: int) -> None:
    if tokens.kind == WORD:
        tree.label[node] = restored_word(tokens.advance())
    if tokens.kind == ":":
        tokens.advance()
        if tokens.kind == WORD:
            tree.length[node] = tokens.advance()


def _check_end(tokens: Tokens, tree: ParsedTree, node: int) -> None:
    """Check that the text of a tree ends here, at its root and with a semicolon."""
    if len(tree.parent) == 1 and not tree.length[0] and tokens.kind != ";":
        raise ValueError(
            f"line {tree.line:,} starts with {tree.label[0] or tokens.text!r:.60}, and not with a tree; "
            "a Newick tree starts with ( and a NEXUS file with #NEXUS"
        )
    advice = ""
    if tokens.kind == WORD and not tree.length[node]:
        advice = f"; if it goes on from {tree.label[node]!r:.60}, put the whole name in single quotes"
    if node:
        raise tokens.unexpected("a comma or )", advice)
    # Without a semicolon, only a line break shows that nothing was cut off the root's branch.
    if tokens.kind != ";" and not (tokens.kind == END and tokens.ends_a_line):
        raise tokens.unexpected("the semicolon that ends a tree", advice)


def newick_trees(tokens: Tokens) -> Iterator[ParsedTree]:
    """The trees of a Newick file."""
    while tokens.kind != END:
        if tokens.kind == ";":
            tokens.advance()
        else:
            yield newick_tree(tokens)


def nexus_trees(tokens: Tokens) -> Iterator[ParsedTree]:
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
    """Pass a token that must be of this `kind`, and return its text. `wanted` names it for the error."""
    if tokens.kind != kind:
        raise tokens.unexpected(wanted)
    return tokens.advance()


def _rest(tokens: Tokens) -> list[str]:
    """The remaining words of a command, up to its semicolon."""
    words = []
    while tokens.kind != ";":
        words.append(tokens.advance())
    return words


def _names_of(taxa: list[list[str]]) -> dict[str, str]:
    """The taxon that each tip label stands for, if there is no translate table.

    A label is a taxon's name, or else its number in the list of taxa, if there is only one such list.
    """
    numbered = enumerate(taxa[0] if len(taxa) == 1 else (), 1)
    return {str(number): name for number, name in numbered} | {name: name for each in taxa for name in each}


def _translation(tokens: Tokens) -> dict[str, str]:
    """Read a translate table, as the taxon that each tip label stands for."""
    table: dict[str, str] = {}
    while tokens.kind != ";":
        key = _skip(tokens, WORD, "a key of the translate table")
        if key in table:
            raise ValueError(f"the translate table has the key {key!r} twice")
        table[key] = _skip(tokens, WORD, f"the name that {key!r} stands for")
        if tokens.kind != ";":
            _skip(tokens, ",", f"the comma or semicolon after {table[key]!r} in the translate table")
    return {name: name for name in table.values()} | table


def _translated(tree: ParsedTree, names: dict[str, str]) -> ParsedTree:
    """The tree with the labels of its tips, and of any sampled ancestors, replaced by their taxa's names."""
    for node in tree.with_one_daughter() if names else ():
        tree.label[node] = names.get(tree.label[node], tree.label[node])
    for tip in tree.tips() if names else ():
        label = tree.label[tip]
        if label.isdecimal() and label not in names:
            raise ValueError(f"tip {label} is a number that the translate table or the list of taxa lacks")
        tree.label[tip] = names.get(label, label)
    return tree
