"""Newick trees as they are written, before any meaning is given to their labels and lengths."""

from collections.abc import Iterator
from typing import NamedTuple

from zombi_jax.io.text import restored_word
from zombi_jax.io.tokens import END, WORD, Tokens


class Written(NamedTuple):
    """A tree, with an item in each list for each node, in preorder.

    Attributes:
        parent: The index of the node's parent, or -1 for the root.
        label: Its label, or "".
        length: The text of its branch length, or "".
        line: The line on which the tree starts.
        unrooted: Whether the tree is marked `[&U]`.
    """

    parent: list[int]
    label: list[str]
    length: list[str]
    line: int
    unrooted: bool

    def tips(self) -> list[int]:
        """In preorder, a node with daughters is followed by one of them."""
        return [node for node, following in enumerate([*self.parent[1:], -1]) if following != node]


def newick_tree(tokens: Tokens) -> Written:
    """Read one tree, up to its semicolon."""
    tree = Written([], [], [], tokens.line, any(text.strip().upper() == "&U" for text in tokens.comments))
    node = -1
    while True:
        node = _descend(tokens, tree, node)
        _describe(tokens, tree, node)
        while tokens.kind == ")" and node:
            tokens.advance()
            node = tree.parent[node]
            _describe(tokens, tree, node)
        if tokens.kind != "," or not node:
            _check_end(tokens, tree, node)
            return tree
        tokens.advance()
        node = tree.parent[node]


def _descend(tokens: Tokens, tree: Written, parent: int) -> int:
    """Add a daughter, and the nodes from there to the next tip, which is given back."""
    while True:
        tree.parent.append(parent)
        tree.label.append("")
        tree.length.append("")
        parent = len(tree.parent) - 1
        if tokens.kind != "(":
            return parent
        tokens.advance()


def _describe(tokens: Tokens, tree: Written, node: int) -> None:
    if tokens.kind == WORD:
        tree.label[node] = restored_word(tokens.advance())
    if tokens.kind == ":":
        tokens.advance()
        if tokens.kind == WORD:
            tree.length[node] = tokens.advance()


def _check_end(tokens: Tokens, tree: Written, node: int) -> None:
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


def newick_trees(tokens: Tokens) -> Iterator[Written]:
    """The trees of a Newick file."""
    while tokens.kind != END:
        if tokens.kind == ";":
            tokens.advance()
        else:
            yield newick_tree(tokens)
