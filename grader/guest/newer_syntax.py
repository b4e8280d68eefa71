"""Tell code that only a newer Python can read from code that no Python can.

The newer constructs are rewritten in older syntax, line for line. What comes out is only parsed,
and never run: if it parses, the student made no mistake.
"""

import ast
import re
import sys

_OPENING = re.compile(r"""#.*|(?P<prefix>\b(?i:[ftb]r?|r[ftb]?|u))?(?P<quote>\"{3}|'{3}|["'])""")
_IN_FIELD = re.compile(rf"{_OPENING.pattern}|!=|[][(){{}}!:]")
_IN_TEXT = re.compile(r"""\\N\{[\w -]+\}|\\[^{}]|\{\{|\}\}|[{}"'\n]""")
_CONVERSION = re.compile(r"(?:![rsa]\s*)?")
_PARAMETERS = r"\[((?:[^][]|\[(?:[^][]|\[[^][]*\])*\])+)\]"
_GENERIC = re.compile(rf"(?m)^([ \t]*(?:(?:async +)?def|class|type) +\w+ *){_PARAMETERS}")
_ALIAS = re.compile(r"(?m)((?:^|[:;])[ \t]*)type +(?=\w+ *=)")
# Python 2's `except ValueError, e:` is a mistake, so the last name must look like a class.
_BARE_TUPLE = re.compile(r"(?m)^([ \t]*except\*? +)((?:[\w.]+ *, *)+(?:\w+\.)*[A-Z]\w+) *:")


class NewerSyntax(SyntaxError):
    """Its message is the oldest version of Python that can read the code."""


class Rewriter:
    def __init__(self) -> None:
        self.minor_version = 0
        """What the rewritten constructs need: 12 for Python 3.12."""

    def rewrite(self, source: str) -> str:
        source = _GENERIC.sub(self._without_parameters, self._without_new_strings(source))
        for pattern, older, version in ((_ALIAS, r"\1", 12), (_BARE_TUPLE, r"\1(\2):", 14)):
            if sys.version_info < (3, version) and pattern.search(source):
                source = pattern.sub(older, source)
                self._needs(version)
        return source

    def _needs(self, minor_version: int) -> None:
        self.minor_version = max(self.minor_version, minor_version)

    def _without_parameters(self, generic: re.Match[str]) -> str:
        version = 13 if "=" in generic[2] else 12
        if sys.version_info >= (3, version) or not _parses(f"def f({generic[2]}): pass"):
            return generic[0]
        self._needs(version)
        return generic[1] + "\\\n" * generic[2].count("\n")

    def _without_new_strings(self, source: str) -> str:
        """An f-string or t-string that only a newer Python accepts becomes an empty string."""
        pieces, position = [], 0
        while opening := _OPENING.search(source, position):
            try:
                end = self._end_of(source, opening)
            except SyntaxError:
                break
            text, prefix = source[opening.start() : end], (opening["prefix"] or "").lower()
            version = {"f": 12, "t": 14}.get(prefix.strip("r"), 0)
            if sys.version_info < (3, version) and not _parses(text):
                self._needs(version)
                text = '"""' + "\n" * text.count("\n") + '""" '
            pieces += [source[position : opening.start()], text]
            position = end
        return "".join(pieces) + source[position:]

    def _end_of(self, source: str, opening: re.Match[str]) -> int:
        """Where a comment or a string ends. Raises SyntaxError if no Python would accept it."""
        if not (quote := opening["quote"]):
            return opening.end()
        prefix, position = (opening["prefix"] or "").lower(), opening.end()
        has_fields = prefix.strip("r") in ("f", "t")
        while token := _IN_TEXT.search(source, position):
            position = token.end()
            if source.startswith(quote, token.start()):
                if has_fields and "r" not in prefix:
                    _check_escapes(source[opening.end() : token.start()])
                return token.start() + len(quote)
            if (token[0] == "\n" and len(quote) == 1) or (token[0] == "}" and has_fields):
                break
            if token[0] == "{" and has_fields:
                position = self._end_of_field(source, position, quote)
        raise SyntaxError

    def _end_of_field(self, source: str, start: int, quote: str) -> int:
        """For `{value!r:>{width}}`, given the position after its first brace."""
        position, depth, code = start, 0, ""
        while token := _IN_FIELD.search(source, position):
            if not depth and token[0] in ("!", ":", "}"):
                break
            code += source[position : token.start()]
            if token["quote"] or token[0][0] == "#":
                position = self._end_of(source, token)
                code += '"" ' if token["quote"] else ""
            else:
                position, code = token.end(), code + token[0]
                depth += (token[0] in "([{") - (token[0] in ")]}")
        if not token:
            raise SyntaxError
        code = (code + source[position : token.start()]).strip().removesuffix("=")
        conversion = _CONVERSION.match(source, token.start())
        assert conversion
        position = conversion.end()
        if not (code and _parses(f"({code})") and source.startswith((":", "}"), position)):
            raise SyntaxError
        while position < len(source) and not source.startswith((quote, "\n"), position):
            position += 1
            if source[position - 1] == "}":
                return position
            if source[position - 1] == "{":
                position = self._end_of_field(source, position, quote)
        raise SyntaxError


def _check_escapes(text: str) -> None:
    """`f"C:\\Users"` is a mistake in every version."""
    for escape in re.findall(r"\\(?:[xuU]\w{,8}|N(?:\{[\w -]+\})?|.)", text):
        ast.parse(f'"{escape}"' if escape[1] in "xuUN" else "")


def _parses(source: str) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True
