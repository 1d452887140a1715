"""Splits Newick and NEXUS text into tokens: words, and punctuation marks.

DendroPy's tree readers are not used. They recurse once per level, take quadratic time over translate tables
and wide polytomies, and give a wrong tree for a missing comma or for tip names that are numbers.
"""

import re

WORD = "word"
END = "\0"  # put after the text, as the last token
_BLANK = r" \t\n\ufeff"
_BRACKET = re.compile(r"[\[\]]")


class Tokens:
    """A cursor that moves through the tokens of a text, and skips the comments in square brackets.

    Comments may be nested.

    Attributes:
        kind: The kind of the present token: `WORD`, `END`, or the mark itself.
        text: The present token: a word without its quotes, or the mark.
        comments: The comments just before the present token.
        ends_a_line: Whether the whole text ends with a line break.
    """

    def __init__(self, text: str) -> None:
        if END in text:
            raise ValueError("it has NUL characters, so it is not UTF-8 text")
        self.ends_a_line = text.rstrip(" \t").endswith(("\n", "\r"))
        self._source = text.replace("\r\n", "\n").replace("\r", "\n") + END
        self._start = self._end = 0  # of the token
        self._counted, self._line = 0, 1  # how far the lines have been counted, and the line there
        self._marks = "(),:;"
        self.add_mark(END)
        self.kind = self.text = ""
        self.comments: list[str] = []
        self.advance()

    def add_mark(self, mark: str) -> None:
        """From here on, this character ends a word and is a token of its own."""
        self._marks += mark
        letter = rf"[^{_BLANK}{self._marks}\[]"
        self._letters = re.compile(f"{letter}*").match
        self._token = re.compile(
            rf"""[{_BLANK}]*+(?:(?P<mark>[{self._marks}])|(?P<word>(?!['"]){letter}+)|(?P<comment>\[)"""
            r"""|(?P<quoted>'(?:[^']++|'')*+'|"(?:[^"]++|"")*+")|(?P<unclosed>.))"""
        ).match

    def advance(self) -> str:
        """Move to the next token, and return the text of the one before it."""
        left, source = self.text, self._source
        if self.kind == END:
            raise ValueError("it ends in the middle of a command, so it seems to be cut off")
        self.comments = []
        while (token := self._token(source, self._end)) and token.lastgroup == "comment":
            self._pass_comment(token.end() - 1)
        assert token and token.lastgroup
        form = token.lastgroup
        (self._start, self._end), text = token.span(form), token[form]
        if form == "word":
            # A comment within a word does not end it.
            while source[self._end] == "[":
                self._pass_comment(self._end)
                rest = self._letters(source, self._end)
                assert rest
                text, self._end = text + rest[0], rest.end()
        elif form == "quoted":
            text = text[1:-1].replace(2 * text[0], text[0])
        elif form == "unclosed":
            raise ValueError(f"the quote that opens on line {self.line:,} is never closed")
        self.kind, self.text = text if form == "mark" else WORD, text
        return left

    def _pass_comment(self, start: int) -> None:
        depth = 0
        for bracket in _BRACKET.finditer(self._source, start):
            depth += 1 if bracket[0] == "[" else -1
            if not depth:
                self.comments.append(self._source[start + 1 : bracket.start()])
                self._end = bracket.end()
                return
        self._start = start
        raise ValueError(f"a comment on line {self.line:,} opens with [ and is never closed")

    @property
    def line(self) -> int:
        """The line on which the token starts."""
        self._line += self._source.count("\n", self._counted, self._start)
        self._counted = self._start
        return self._line

    def unexpected(self, wanted: str, advice: str = "") -> ValueError:
        """The error for a token that is out of place."""
        if self.kind == END:
            return ValueError(f"it ends where {wanted} should come, so it seems to be cut off")
        column = self._start - self._source.rfind("\n", 0, self._start)
        return ValueError(
            f"line {self.line:,}, column {column:,} has {self.text!r:.60} where {wanted} should come{advice}"
        )
