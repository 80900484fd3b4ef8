"""The shape of every printed result, as text and as HTML."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from pymc_bias.common.left_out import LeftOut

_WIDTH = 96
_LONGEST_CELL = 44
_NOT_MATHS = "tex2jax_ignore mathjax_ignore"
GAP = "…"


@dataclass(frozen=True)
class Summary:
    """The first `labels` columns of the table are text, and the others numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    facts: Sequence[str]
    verdict: str
    cautions: Sequence[str] = ()
    labels: int = 1

    def __str__(self) -> str:
        cells = [
            [shorten(cell, _LONGEST_CELL) for cell in row] for row in (self.header, *self.rows)
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = [
            "  ".join(
                cell.ljust(width) if place < self.labels else cell.rjust(width)
                for place, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in cells
        ]
        facts = [textwrap.fill(fact, _WIDTH) for fact in self.facts]
        cautions = [
            textwrap.fill(f"- {text}", _WIDTH, subsequent_indent="  ") for text in self.cautions
        ]
        blocks = [[self.title], table, facts, [textwrap.fill(self.verdict, _WIDTH), *cautions]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def html(self) -> str:
        body = "".join(self._html_row(row, "td") for row in self.rows)
        cautions = "".join(f"<li>{escape(text)}</li>" for text in self.cautions)
        return (
            f'<div class="{_NOT_MATHS}" style="max-width:56em"><p><b>{escape(self.title)}</b></p>'
            f'<table style="margin-left:0"><thead>{self._html_row(self.header, "th")}</thead>'
            f"<tbody>{body}</tbody></table><p>{'<br>'.join(map(escape, self.facts))}</p>"
            f"<p><b>{escape(self.verdict)}</b></p>{cautions and f'<ul>{cautions}</ul>'}</div>"
        )

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        sides = ["left" if place < self.labels else "right" for place in range(len(row))]
        wrap = ";white-space:nowrap" * (tag == "th")
        cells = (
            f'<{tag} style="text-align:{side};padding:.15em .6em{wrap}">{escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"


def shorten(name: object, length: int) -> str:
    """Cut in the middle, because long names tend to differ at their ends."""
    text = " ".join(str(name).split())
    return (
        text
        if len(text) <= length
        else f"{text[: length // 2]}{GAP}{text[length // 2 + 1 - length :]}"
    )


def excerpt(rows: Sequence[Sequence[str]], keep: set[int]) -> list[Sequence[str]]:
    """The rows to keep, with one line for each run of others."""
    gap = [GAP] + [""] * (len(rows[0]) - 1)
    return [row if j in keep else gap for j, row in enumerate(rows) if j in keep or j - 1 in keep]


def figure(value: float, decimals: int = 1) -> str:
    return "" if value != value else f"{value:z,.{decimals}f}"


def significant(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:z.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out_notes(left_out: LeftOut | None) -> list[str]:
    if not left_out or not left_out.rows:
        return []
    worst = sorted(left_out.missing.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{name!r} ({count:,})" for name, count in worst[:5])
    more = f" and {counted(len(worst) - 5, 'more column')}" if len(worst) > 5 else ""
    return [
        f"Left out of every model: {counted(left_out.rows, 'row')}, for missing values in "
        f"{shown}{more}."
    ]


def set_aside_notes(set_aside: Mapping[str, str]) -> list[str]:
    shown = [f"{name!r} ({reason})" for name, reason in list(set_aside.items())[:5]]
    more = f" and {len(set_aside) - 5:,} more in .set_aside" if len(set_aside) > 5 else ""
    return [f"Set aside: {', '.join(shown)}{more}."] if shown else []
