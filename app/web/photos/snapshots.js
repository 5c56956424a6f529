/** A few-shot model's snapshots: creation, comparison, rollback and deletion. */

import { getModelPath, sendRequest } from "../api.js";
import { createActionButton } from "../async-widgets.js";
import { confirmDeletion, showConfirmDialog, showPromptDialog } from "../dialogs.js";
import { tags } from "../dom.js";
import { formatAccuracy, formatCount } from "../messages.js";
import { createCard, createNote, createRow } from "../widgets.js";
import { DELETION_OPTIONS, EMBEDDING_TIMEOUT_SECONDS, enqueueMutation, NAME_INPUT_PROPERTIES } from "./examples.js";

const { div, h2, h3, li, p, ul } = tags;

/**
 * Return the card that lists `snapshots`.
 * @param {string} modelName
 * @param {Api.Snapshot[]} snapshots
 * @param {() => void} onChange Called after a snapshot is created, rolled back to or deleted.
 */
export function createSnapshotsCard(modelName, snapshots, onChange) {
  /** @param {string} name */
  const getSnapshotPath = (name) => `${getModelPath(modelName)}/snapshots/${encodeURIComponent(name)}`;

  async function createSnapshot() {
    const inputProperties = { ...NAME_INPUT_PROPERTIES, value: `version-${snapshots.length + 1}` };
    const name = await showPromptDialog("Take a snapshot", "Name", "Take it", inputProperties);
    if (!name) return;
    await enqueueMutation(getSnapshotPath(name), { method: "POST" });
    onChange();
  }

  /** @param {string} name */
  async function rollBackToSnapshot(name) {
    const path = getSnapshotPath(name);
    /** @type {Api.SnapshotComparison} */
    const comparison = await sendRequest(`${path}/comparison`, { timeoutSeconds: EMBEDDING_TIMEOUT_SECONDS });
    if (!(await showConfirmDialog(`Roll back to ${name}?`, renderComparison(comparison), "Roll back"))) return;
    await enqueueMutation(`${path}/rollback`, { method: "POST" });
    onChange();
  }

  /** @param {string} name */
  async function deleteSnapshot(name) {
    if (!(await confirmDeletion(`Delete ${name}?`, "Pictures that only this snapshot holds are erased."))) return;
    await sendRequest(getSnapshotPath(name), DELETION_OPTIONS);
    onChange();
  }

  /** @param {Api.Snapshot} snapshot */
  function renderSnapshot({ name, examples: exampleCount, created_at: createdAt }) {
    const time = new Date(createdAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    return li(
      createRow(
        div({ className: "grow" }, h3(name), createNote(`${formatCount(exampleCount, "photo")} · ${time}`)),
        createActionButton("Roll back", () => rollBackToSnapshot(name), { ariaLabel: `Roll back to ${name}` }),
        createActionButton("Delete", () => deleteSnapshot(name), { ariaLabel: `Delete ${name}` }),
      ),
    );
  }

  return createCard(
    createRow(h2("Snapshots"), createActionButton("Take a snapshot", createSnapshot, { className: "small" })),
    snapshots.length
      ? ul({ className: "rows" }, snapshots.map(renderSnapshot))
      : createNote("Take one before a large change, and you can go back to it."),
  );
}

/** @param {Api.Metrics | null} metrics */
const describeAccuracy = (metrics) => (metrics ? formatAccuracy(metrics.accuracy) : "unknown");

/** @param {Api.SnapshotComparison} comparison */
const renderComparison = ({ before, after, added, removed, relabelled }) => [
  p(
    `Since then: ${added} added, ${removed} deleted and ${relabelled} moved. `,
    `Accuracy was ${describeAccuracy(before.metrics)}, and is ${describeAccuracy(after.metrics)} now.`,
  ),
  createNote("The model as it is now is kept, as the snapshot before-rollback."),
];
