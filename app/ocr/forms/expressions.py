"""Parses a check into equations between sums. No part of a check is ever evaluated as code.

    check  = sum "=" sum | [name "="] ("column_totals" | "row_totals") "(" name ")"
    sum    = ["-"] term {("+" | "-") term}
    term   = number | cells | "sum(" cells ")"
    cells  = name ["[" range "," range "]"]
    range  = index [":" index]

Indices start at 1, and a range includes its end. A name that is no identifier is written in double quotes.
"""

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

type Shape = tuple[int, int] | None
"""A table field's (row count, column count), or None for any other field."""
type Axis = Literal["columns", "rows"]

_IDENTIFIER = r"[^\W\d]\w*"
_NAME = rf'{_IDENTIFIER}|"[^"]+"'
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_TOKEN = re.compile(rf"{_NAME}|{_NUMBER}|\S")
_TOTALS = re.compile(
    rf"\s*(?:(?P<totals>{_NAME})\s*=\s*)?(?P<axis>column|row)_totals\s*\(\s*(?P<table>{_NAME})\s*\)\s*"
)
_SIGNS = {"+": 1, "-": -1}


@dataclass(frozen=True)
class Equation:
    """It holds if `constant` plus the sum of each value times its coefficient is 0."""

    expression: str
    coefficients: dict[str, int]
    """By the value's name. None is 0."""
    constant: Fraction


class Block(NamedTuple):
    """The cells of the table `name` in the zero-based `rows` and `columns`."""

    name: str
    rows: range
    columns: range

    def format(self) -> str:
        name = self.name if re.fullmatch(_IDENTIFIER, self.name) else f'"{self.name}"'
        return f"{name}[{_format_range(self.rows)},{_format_range(self.columns)}]"

    def list_cell_names(self) -> list[str]:
        return [format_cell_name(self.name, row, column) for row in self.rows for column in self.columns]

    def split(self, axis: Axis) -> list[Block]:
        """Return each column or each row as a block."""
        if axis == "columns":
            return [self._replace(columns=range(column, column + 1)) for column in self.columns]
        return [self._replace(rows=range(row, row + 1)) for row in self.rows]


def format_cell_name(table_name: str, row: int, column: int) -> str:
    """Return the name of the cell at the zero-based `row` and `column`."""
    return f"{table_name}[{row + 1},{column + 1}]"


def parse_check(check: str, shapes: Mapping[str, Shape]) -> list[Equation]:
    """Return the equations of `check` over the fields in `shapes`, or raise `ValueError` with the reason."""
    totals_match = _TOTALS.fullmatch(check)
    if not totals_match:
        return [_Parser(check, shapes).parse_equation()]
    axis: Axis = "columns" if totals_match["axis"] == "column" else "rows"
    table = _get_table(totals_match["table"].strip('"'), shapes)
    if not totals_match["totals"]:
        return build_total_equations(table, axis)
    totals = _get_table(totals_match["totals"].strip('"'), shapes)
    total_cells = [cell for row in totals.split("rows") for cell in row.split("columns")]
    lines = table.split(axis)
    if len(total_cells) != len(lines) or totals == table:
        raise ValueError(f"{totals.name!r} must be another table, with one cell for each of the {len(lines)} {axis}")
    return list(map(_build_sum_equation, total_cells, lines, strict=True))


def build_total_equations(block: Block, axis: Axis) -> list[Equation]:
    """Return an equation for each column or row of `block`: its last cell is the sum of the others."""
    if len(block.rows if axis == "columns" else block.columns) < 2:
        raise ValueError(f"the {axis} of {block.name!r} have only one cell")
    if axis == "columns":
        totals = block._replace(rows=block.rows[-1:])
        terms = block._replace(rows=block.rows[:-1])
    else:
        totals = block._replace(columns=block.columns[-1:])
        terms = block._replace(columns=block.columns[:-1])
    return list(map(_build_sum_equation, totals.split(axis), terms.split(axis), strict=True))


def _build_sum_equation(total: Block, terms: Block) -> Equation:
    coefficients = dict.fromkeys(terms.list_cell_names(), -1) | dict.fromkeys(total.list_cell_names(), 1)
    return Equation(f"{total.format()} = sum({terms.format()})", coefficients, Fraction(0))


def _format_range(indices: range) -> str:
    return str(indices.stop) if len(indices) == 1 else f"{indices.start + 1}:{indices.stop}"


def _get_table(name: str, shapes: Mapping[str, Shape]) -> Block:
    shape = shapes.get(name)
    if shape is None:
        raise ValueError(f"{name!r} is not a table field")
    return Block(name, range(shape[0]), range(shape[1]))


class _Parser:
    """A recursive-descent parser for the one equation `check`."""

    def __init__(self, check: str, shapes: Mapping[str, Shape]) -> None:
        self._check = check
        self._shapes = shapes
        self._tokens = deque[str](_TOKEN.findall(check))
        self._coefficients: dict[str, int] = {}
        self._constant = Fraction(0)

    def parse_equation(self) -> Equation:
        self._parse_sum(1)
        self._expect("=", "+, - or =")
        self._parse_sum(-1)
        if self._tokens:
            raise ValueError(f"expected + or -, and found {self._tokens[0]!r}")
        coefficients = {name: coefficient for name, coefficient in self._coefficients.items() if coefficient}
        if not coefficients:
            raise ValueError("it depends on no field")
        return Equation(self._check, coefficients, self._constant)

    def _parse_sum(self, side_sign: int) -> None:
        self._parse_term(-side_sign if self._accept("-") else side_sign)
        while self._tokens and self._tokens[0] in _SIGNS:
            self._parse_term(side_sign * _SIGNS[self._tokens.popleft()])

    def _parse_term(self, sign: int) -> None:
        token = self._expect(f"{_NAME}|{_NUMBER}", "a field or a number")
        if re.fullmatch(_NUMBER, token):
            self._constant += sign * Fraction(token)
            return
        if token == "sum" and self._accept("("):
            names = self._parse_cells(self._expect(_NAME, "a field"))
            self._expect(r"\)", ")")
        else:
            names = self._parse_cells(token)
            if len(names) > 1:
                raise ValueError(f"{token} has {len(names)} cells, so it needs sum()")
        for name in names:
            self._coefficients[name] = self._coefficients.get(name, 0) + sign

    def _parse_cells(self, token: str) -> list[str]:
        name = token.strip('"')
        if name not in self._shapes:
            raise ValueError(f"no field is named {name!r}")
        if not self._accept("["):
            return _get_table(name, self._shapes).list_cell_names() if self._shapes[name] else [name]
        table = _get_table(name, self._shapes)
        rows = self._parse_range(len(table.rows))
        self._expect(",", "a comma")
        columns = self._parse_range(len(table.columns))
        self._expect(r"\]", "]")
        return Block(name, rows, columns).list_cell_names()

    def _parse_range(self, count: int) -> range:
        first = int(self._expect("[0-9]+", "an index"))
        last = int(self._expect("[0-9]+", "an index")) if self._accept(":") else first
        if not 1 <= first <= last <= count:
            raise ValueError(f"the indices {first}:{last} are not within 1:{count}")
        return range(first - 1, last)

    def _accept(self, token: str) -> bool:
        """Consume the next token if it is `token`, and return whether it was."""
        is_next = bool(self._tokens) and self._tokens[0] == token
        if is_next:
            self._tokens.popleft()
        return is_next

    def _expect(self, pattern: str, description: str) -> str:
        """Consume and return the next token, which must match `pattern`."""
        if not self._tokens:
            raise ValueError(f"expected {description}, and found the end")
        if not re.fullmatch(pattern, self._tokens[0]):
            raise ValueError(f"expected {description}, and found {self._tokens[0]!r}")
        return self._tokens.popleft()
