"""Everything that the product says to people, in every language.

Each TOML file here is one area. A result holds its text in all languages at once, so
it can be shown in any of them without being graded again.
"""

import tomllib
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import TypeAlias

LANGUAGES = ("ko", "en")

Text: TypeAlias = dict[str, str]
"""One message by language. It is plain text, in which `backticks` mark code."""

in_browser = ContextVar("in_browser", default=False)
"""The service sets it. A message that names a command has a twin, NAME_in_browser, for it."""


def say(key: str, /, **values: object) -> Text:
    """Fill in the message `area.name`. A value may itself be a Text."""
    area, name = key.split(".")
    twin = catalogue(area).get(f"{name}_in_browser") if in_browser.get() else None
    return fill(twin or catalogue(area)[name], **values)


def fill(template: Text, /, **values: object) -> Text:
    return {
        language: words.format_map(
            {
                name: pick(value, language) if isinstance(value, dict) else value
                for name, value in values.items()
            }
        )
        for language, words in template.items()
    }


def verbatim(words: str) -> Text:
    """Text that reads the same in every language."""
    return dict.fromkeys(LANGUAGES, words)


def joined(texts: list[Text]) -> Text:
    return {language: " ".join(text[language] for text in texts).strip() for language in LANGUAGES}


def pick(text: Text, language: str) -> str:
    """The text in one language, or else in the one that its author wrote."""
    return text.get(language) or next(iter(text.values()), "")


@cache
def catalogue(area: str) -> dict[str, Text]:
    return tomllib.loads(files(__name__).joinpath(f"{area}.toml").read_text("utf-8"))
