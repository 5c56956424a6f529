/** The checks of the current page, with the repairs that the server suggests. */

import { tags } from "../../dom.js";
import { formatCount } from "../../messages.js";

/** @import { PageSheet } from "./requests.js" */

const { b, button, code, li, span } = tags;

/**
 * Return whether the cell at `position` is a term of `check`.
 * @param {Api.SheetCheck} check
 * @param {Api.SheetPosition} position
 */
export const includesCell = (check, { row, column }) =>
  check.cells.some((cell) => cell.row === row && cell.column === column);

/**
 * Return a list item for each check of the cell at `position`, and then one that counts the page's other checks.
 * @param {PageSheet} page
 * @param {Api.SheetPosition} position
 * @param {(suggestion: Api.SheetSuggestion) => void} onAccept
 */
export function renderChecks(page, position, onAccept) {
  const cellChecks = page.checks.filter((check) => includesCell(check, position));
  const otherChecks = page.checks.filter((check) => !cellChecks.includes(check));
  const failedCount = otherChecks.filter((check) => !check.passed).length;

  /** @param {Api.SheetSuggestion} suggestion */
  function renderSuggestion(suggestion) {
    const { row, column, text } = suggestion;
    const isCurrent = row === position.row && column === position.column;
    const cellName = page.rows.length > 1 ? `row ${row + 1}, ${page.header[column]}` : page.header[column];
    const label = isCurrent ? `Use ${text}` : `Use ${text} for ${cellName}`;
    return button({ type: "button", className: "small", onclick: () => onAccept(suggestion) }, label);
  }

  const items = cellChecks
    .toSorted((first, second) => Number(first.passed) - Number(second.passed))
    .map(({ passed, expression, difference, suggestions }) =>
      li(
        { className: passed ? "passed" : "failed" },
        b(passed ? "Passed" : "Failed"),
        code(expression),
        difference && span(`off by ${difference.replace("-", "")}`),
        suggestions.map(renderSuggestion),
      ),
    );
  const otherCount = formatCount(otherChecks.length, cellChecks.length ? "other check" : "check");
  const summary = failedCount ? `${otherCount} on this page, ${failedCount} failed` : `${otherCount} passed`;
  const hasSummary = otherChecks.length > 0 || cellChecks.length === 0;
  return [items, hasSummary && li({ className: "muted" }, page.checks.length ? summary : "This page has no checks")];
}
