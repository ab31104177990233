"""Tables for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from evalkit._util.imports import import_extra


def as_dataframe(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Any:
    return import_extra("pandas", "pandas", "a data frame").DataFrame(list(rows), columns=names)


def as_html(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str]) -> str:
    def tagged(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
    # The classes keep MathJax from reading a name's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tagged("b", [title])}{table}{tagged("p", notes)}</div>'
