"""A template's definition: its fields and checks, and their validation."""

import math
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from app.errors import InvalidOptionError
from app.ocr.forms.errors import InvalidTemplateError
from app.ocr.forms.expressions import Block, Equation, Shape, parse_check
from app.ocr.pattern import Pattern

MAX_DEFINITION_BYTES = 256 * 1024
MAX_FIELD_COUNT = 200
MAX_VALUE_COUNT = 2000
"""Of fields and table cells together."""

_MAX_CHECK_COUNT = 200
_MAX_TERM_COUNT = 20_000  # in all checks together
MAX_AXIS_COUNT = 100
_MAX_COORDINATE = 1_000_000
MIN_CELL_EDGE = 4  # pixels
_MAX_OVERHANG = 2  # pixels
_RESERVED_NAMES = ("file", "page", "checks", "note")  # the spreadsheet's other columns

Coordinate = Annotated[int | float, Field(ge=0, le=_MAX_COORDINATE)]
AxisCount = Annotated[int, Field(ge=1, le=MAX_AXIS_COUNT)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FieldBox(_StrictModel):
    """A box in pixels of the upright reference image."""

    x: Coordinate
    y: Coordinate
    width: Coordinate
    height: Coordinate


class FieldDefinition(_StrictModel):
    """One field. With `row_count` and `column_count` it is a table, and `pattern` applies to each cell."""

    name: Annotated[str, Field(min_length=1, max_length=64)]
    box: FieldBox
    pattern: Annotated[str, Field(max_length=200)] | None = None
    row_count: AxisCount | None = None
    column_count: AxisCount | None = None

    @property
    def shape(self) -> Shape:
        return (self.row_count, self.column_count) if self.row_count and self.column_count else None

    def list_value_names(self) -> list[str]:
        """Return the name of each cell, row by row, or the field's own name if it is no table."""
        if self.shape is None:
            return [self.name]
        return Block(self.name, range(self.shape[0]), range(self.shape[1])).list_cell_names()

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name != name.strip() or not name.isprintable() or not set(name).isdisjoint('"[]'):
            raise ValueError(f'{name!r} has a control character, an outer space, or one of " [ ]')
        if name in _RESERVED_NAMES:
            raise ValueError(f"{name!r} is reserved for another column of the spreadsheet")
        return name

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern:
                Pattern(pattern)
        except InvalidOptionError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return pattern or None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if (self.row_count is None) != (self.column_count is None):
            raise ValueError("a table needs both row_count and column_count")
        if min(self.box.width / (self.column_count or 1), self.box.height / (self.row_count or 1)) < MIN_CELL_EDGE:
            raise ValueError(f"the box must be at least {MIN_CELL_EDGE} pixels wide and high for each cell")
        return self


class TemplateDefinition(_StrictModel):
    """The fields of a form, and `checks` such as `valid = first + second` or `column_totals(rain)`."""

    fields: Annotated[list[FieldDefinition], Field(min_length=1, max_length=MAX_FIELD_COUNT)]
    checks: Annotated[list[Annotated[str, Field(max_length=2000)]], Field(max_length=_MAX_CHECK_COUNT)] = []

    def list_value_names(self) -> list[str]:
        """Return the name of each field and table cell, which are the spreadsheet's columns."""
        return [name for field in self.fields for name in field.list_value_names()]

    def parse_checks(self) -> list[Equation]:
        """Return the equations of all `checks`."""
        shapes = {field.name: field.shape for field in self.fields}
        equations: list[Equation] = []
        for check in self.checks:
            try:
                equations += parse_check(check, shapes)
            except ValueError as error:
                raise ValueError(f"in the check {check!r}, {error}") from None
            if sum(len(equation.coefficients) for equation in equations) > _MAX_TERM_COUNT:
                raise ValueError(f"the checks have more than {_MAX_TERM_COUNT} terms")
        return equations

    def check_bounds(self, image_size: tuple[int, int]) -> None:
        """Raise `InvalidTemplateError` unless each box is inside an image of `image_size` (width, height)."""
        width, height = image_size
        for field in self.fields:
            if max(field.box.x + field.box.width - width, field.box.y + field.box.height - height) > _MAX_OVERHANG:
                raise InvalidTemplateError(
                    f"The box of the field {field.name!r} exceeds the reference image of {width} x {height} pixels."
                )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        names = [field.name for field in self.fields]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{names.count(name)} fields are named {name!r}")
        value_count = sum(math.prod(field.shape or ()) for field in self.fields)
        if value_count > MAX_VALUE_COUNT:
            raise ValueError(f"it has {value_count} fields and table cells, and the limit is {MAX_VALUE_COUNT}")
        self.parse_checks()
        return self


def parse_definition(text: str | bytes) -> TemplateDefinition:
    """Parse the JSON `text`, or raise `InvalidTemplateError` with the location of the first error."""
    if len(text) > MAX_DEFINITION_BYTES:
        raise InvalidTemplateError(f"The definition has {len(text)} bytes, and the limit is {MAX_DEFINITION_BYTES}.")
    try:
        return TemplateDefinition.model_validate_json(text)
    except ValidationError as error:
        raise InvalidTemplateError(f"The definition is invalid{describe_validation_error(error)}.") from None


def describe_validation_error(error: ValidationError) -> str:
    """Return the first of `error`'s messages, as in " at fields.0.box: Field required"."""
    first_error = error.errors(include_input=False)[0]
    location = ".".join(map(str, first_error["loc"]))
    message = first_error["msg"].removeprefix("Value error, ")
    return f" at {location}: {message}" if location else f": {message}"
