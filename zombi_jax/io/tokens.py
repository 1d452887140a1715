"""The words and marks of Newick and NEXUS text, from DendroPy's tokenizer.

DendroPy's tree readers are not used. They recurse once per level, take quadratic time over translate tables
and wide polytomies, and give a wrong tree for a missing comma or for tip names that are numbers.
"""

from io import StringIO

from dendropy.dataio.tokenizer import Tokenizer

WORD = "word"
END = "\0"  # put after the text, so that a comment which is never closed cannot swallow the end unnoticed


class _Tokenizer(Tokenizer):
    def _skip_to_significant_char(self) -> None:
        """Skip comments too. DendroPy would miss a quote just after one, and recurse over a run of them."""
        super()._skip_to_significant_char()
        while self._cur_char == "[":
            self._handle_comment()
            super()._skip_to_significant_char()


class Tokens:
    """A place in a text.

    Attributes:
        kind: `WORD`, `END`, or the mark itself.
        text: A word without its quotes, or the mark.
        ends_a_line: Whether the text ends with a line break.
    """

    def __init__(self, text: str) -> None:
        if END in text:
            raise ValueError("it has NUL characters, so it is not UTF-8 text")
        self.ends_a_line = text.rstrip(" \t").endswith(("\n", "\r"))
        self._marks = set("(),:;" + END)
        self._tokenizer = _Tokenizer(
            StringIO(text + END, newline=None),
            uncaptured_delimiters=set(" \t\n\ufeff"),
            captured_delimiters=self._marks,
            quote_chars=set("'\""),
            escape_quote_by_doubling=True,
            escape_chars=set(),
            comment_begin={"["},
            comment_end={"]"},
            capture_comments=True,
            preserve_unquoted_underscores=True,
        )
        self.kind = self.text = ""
        self.advance()

    def advance(self) -> str:
        """Move to the next token, and give the text of the one that is left."""
        left, tokenizer = self.text, self._tokenizer
        if self.kind == END:
            raise ValueError("it ends in the middle of a command, so it seems to be cut off")
        tokenizer.captured_comments.clear()
        try:
            self.text = next(tokenizer)
        except StopIteration:
            raise ValueError(f"a comment after line {self.line:,} opens with [ and is never closed") from None
        except Tokenizer.UnterminatedQuoteError:
            raise ValueError(f"the quote that opens on line {self.line:,} is never closed") from None
        self.kind = self.text if self.text in self._marks and not tokenizer.is_token_quoted else WORD
        return left

    def add_mark(self, mark: str) -> None:
        """From here on, this character ends a word and is a token of its own."""
        self._marks.add(mark)

    @property
    def line(self) -> int:
        return max(1, self._tokenizer.token_line_num)

    @property
    def comments(self) -> list[str]:
        """Those just before the token."""
        return self._tokenizer.captured_comments

    def unexpected(self, wanted: str, advice: str = "") -> ValueError:
        """The error for a token that is out of place."""
        if self.kind == END:
            return ValueError(f"it ends where {wanted} should come, so it seems to be cut off")
        place = f"line {self.line:,}, column {self._tokenizer.token_column_num - (self.line > 1):,}"
        return ValueError(f"{place} has {self.text!r:.60} where {wanted} should come{advice}")
