"""Evaluates equations on the values that were read, in exact arithmetic."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from app.ocr.forms.expressions import Equation
from app.ocr.forms.response import CheckResult, FormField, FormValue, ReadForm, Suggestion, list_values
from app.ocr.forms.values import DECIMAL_MARKS, format_value, parse_value
from app.ocr.response import CellStatus

type Values = Mapping[str, FormValue]

# A sum that holds by accident becomes likely if many of its terms are in doubt.
_MAX_CONFIRMED_COUNT = 16
_MIN_CONFIRMED_CONFIDENCE = 0.99


class _Evaluation(NamedTuple):
    equation: Equation
    decimal_mark: str
    numbers: dict[str, Fraction]
    """The value of each term that has one."""
    residual: Fraction
    """The sum over `numbers`, which is 0 if the equation holds."""

    @property
    def has_passed(self) -> bool:
        return self.residual == 0 and len(self.numbers) == len(self.equation.coefficients)


def check_form(form: ReadForm, equations: Sequence[Equation]) -> None:
    """Set the `checks` of the aligned `form`, and update its fields as `apply_checks` does."""
    values = {value["name"]: value for field in form["fields"] for value in list_values(field)}
    form["checks"] = apply_checks(equations, values)
    for field in form["fields"]:
        if "cells" in field:
            _summarize_table(field)


def apply_checks(equations: Sequence[Equation], values: Values) -> list[CheckResult]:
    """Return the result of each of `equations`. Confirm uncertain `values` in place, and set their `needs_review`.

    An uncertain value takes part with its best candidate, and becomes `ok` if an equation then holds.
    """
    evaluations = [_evaluate(equation, values) for equation in equations]
    passed_names: set[str] = set()
    failed_names: set[str] = set()
    for evaluation in evaluations:
        if evaluation.has_passed:
            passed_names.update(evaluation.numbers)
            _confirm_values(evaluation, values)
        else:
            failed_names.update(evaluation.equation.coefficients)
    for name, value in values.items():
        value["needs_review"] = name in failed_names or value["status"] not in ("ok", "empty")
    return [_build_result(evaluation, values, passed_names) for evaluation in evaluations]


def get_best_text(value: FormValue) -> str | None:
    """Return the text with which `value` takes part in a sum, or None if it has none."""
    if value["status"] == "uncertain":
        return next(iter(value["candidates"]), None)
    return value["text"] if value["status"] in ("ok", "empty") else None


def _evaluate(equation: Equation, values: Values) -> _Evaluation:
    """Evaluate `equation` with a decimal mark with which it holds, or else with the likelier one."""
    best_texts = {name: get_best_text(values[name]) for name in equation.coefficients}
    texts = {name: text for name, text in best_texts.items() if text is not None}
    evaluations = []
    for decimal_mark in _rank_decimal_marks(list(texts.values())):
        parsed = {name: parse_value(text, decimal_mark) for name, text in texts.items()}
        numbers = {name: number for name, number in parsed.items() if number is not None}
        residual = sum((equation.coefficients[name] * number for name, number in numbers.items()), equation.constant)
        evaluations.append(_Evaluation(equation, decimal_mark, numbers, residual))
        if evaluations[-1].has_passed:
            return evaluations[-1]
    return evaluations[0]


def _build_result(evaluation: _Evaluation, values: Values, passed_names: set[str]) -> CheckResult:
    equation = evaluation.equation
    result: CheckResult = {
        "expression": equation.expression,
        "passed": evaluation.has_passed,
        "cells": list(equation.coefficients),
        "suggestions": [] if evaluation.has_passed else list(_suggest_repairs(evaluation, values, passed_names)),
    }
    if evaluation.residual and len(evaluation.numbers) == len(equation.coefficients):
        texts = (values[name]["text"] for name in evaluation.numbers)
        result["difference"] = format_value(evaluation.residual, evaluation.decimal_mark, texts)
    return result


def _rank_decimal_marks(texts: list[str]) -> list[str]:
    """Return the decimal marks, the one that `texts` show more often first. Three digits may follow either mark."""
    counts = Counter(mark for text in texts for mark in re.findall(r"([.,])[0-9]{1,2}(?![0-9])", text))
    return sorted(DECIMAL_MARKS, key=lambda mark: -counts[mark])


def _confirm_values(evaluation: _Evaluation, values: Values) -> None:
    """Make the uncertain `values` of the passed `evaluation` `ok`, except pairs whose errors could cancel."""
    names = [name for name in evaluation.numbers if values[name]["status"] == "uncertain"]
    if len(names) > _MAX_CONFIRMED_COUNT:
        return
    changes = [
        (name, evaluation.equation.coefficients[name] * (number - evaluation.numbers[name]))
        for name in names
        for number in (parse_value(text, evaluation.decimal_mark) for text in values[name]["candidates"][1:])
        if number is not None and number != evaluation.numbers[name]
    ]
    ambiguous_names = set()
    for (first_name, first_change), (second_name, second_change) in itertools.combinations(changes, 2):
        if first_change + second_change == 0:
            ambiguous_names |= {first_name, second_name}
    for name in set(names) - ambiguous_names:
        value = values[name]
        value["text"] = value["candidates"][0]
        value["status"] = "ok"
        value["confidence"] = max(value["confidence"], _MIN_CONFIRMED_CONFIDENCE)


def _suggest_repairs(evaluation: _Evaluation, values: Values, passed_names: set[str]) -> Iterator[Suggestion]:
    """Yield each change of one value with which the failed `evaluation` would pass, and which the page supports.

    That is another candidate of the value, or the only number that fits the only value in doubt. A value in
    `passed_names` is not changed, since another check would then fail.
    """
    coefficients = evaluation.equation.coefficients
    unknown_names = [name for name in coefficients if name not in evaluation.numbers]
    if len(unknown_names) > 1:
        return
    doubtful_names = unknown_names or [name for name in coefficients if values[name]["status"] == "uncertain"]
    for name in unknown_names or coefficients:
        if name in passed_names:
            continue
        required = evaluation.numbers.get(name, 0) - evaluation.residual / coefficients[name]
        candidates = values[name]["candidates"]
        matches = [text for text in candidates if parse_value(text, evaluation.decimal_mark) == required]
        if matches:
            yield {"cell": name, "text": matches[0]}
        elif doubtful_names == [name] and required >= 0:
            other_texts = (values[other_name]["text"] for other_name in evaluation.numbers)
            yield {"cell": name, "text": format_value(required, evaluation.decimal_mark, other_texts)}


def _summarize_table(field: FormField) -> None:
    """Set the `text`, `status`, `confidence` and `needs_review` of the table `field` from its cells."""
    cells = field["cells"]
    rows = itertools.batched(cells, field["column_count"], strict=True)
    field["text"] = "\n".join(filter(None, (" ".join(cell["text"] for cell in row if cell["text"]) for row in rows)))
    statuses = {cell["status"] for cell in cells}
    precedence: tuple[CellStatus, ...] = ("unreadable", "uncertain", "words", "ok", "empty")
    field["status"] = next(status for status in precedence if status in statuses)
    field["confidence"] = min(cell["confidence"] for cell in cells)
    field["needs_review"] = any(cell["needs_review"] for cell in cells)
