/** The downloads: the spreadsheet, which the server writes, and a training set for `fivesight-train numbers`. */

import { showConfirmDialog } from "../../dialogs.js";
import { downloadBlob, encodeCanvas } from "../../dom.js";
import { formatCount } from "../../messages.js";
import { cropRegion } from "../crops.js";
import { exportSpreadsheet } from "./requests.js";
import { Sheet } from "./sheet.js";
import { createZipArchive } from "./zip.js";

/** @import { Workspace } from "./workspace.js" */

/**
 * Download the spreadsheet of `workspace`. If it lacks files, ask first.
 * @param {Workspace} workspace
 * @param {"csv" | "xlsx"} format
 */
export async function downloadSpreadsheet(workspace, format) {
  const failedCount = workspace.fileErrors.size;
  const pendingCount = workspace.listUnreadFiles().length - failedCount;
  const reasons = [
    pendingCount > 0 && `${formatCount(pendingCount, "file is", "files are")} still being read. `,
    failedCount > 0 && `${formatCount(failedCount, "file")} could not be read. `,
  ].filter(Boolean);
  const question = `${reasons.join("")}The spreadsheet has a row for each, with a note and no numbers.`;
  if (reasons.length && !(await showConfirmDialog("Some files are missing", question, "Download anyway"))) return;
  const files = new Sheet(workspace).sections.map(({ file, page, note }) => page?.state ?? { file: file.path, note });
  const { layout } = workspace;
  downloadBlob(await exportSpreadsheet(files, layout, format), `${layout.template?.name ?? "numbers"}.${format}`);
}

/**
 * Download a ZIP archive of the directory `crops`, with a PNG for each cell that has a crop, and `labels.tsv`.
 * @param {Workspace} workspace
 */
export async function downloadTrainingCrops(workspace) {
  const entries = [];
  const labelLines = ["file\ttext\n"];
  for (const page of new Sheet(workspace).pages) {
    const examples = page.rows.flat().flatMap(({ crop, text }) => (crop ? [{ crop, text }] : []));
    if (!examples.length) continue;
    const preview = await workspace.loadPreview(page, "");
    for (const { crop, text } of examples) {
      const fileName = `${labelLines.length}.png`;
      entries.push({ path: `crops/${fileName}`, blob: await encodeCanvas(cropRegion(preview, crop)) });
      labelLines.push(`${fileName}\t${text}\n`);
    }
  }
  entries.push({ path: "crops/labels.tsv", blob: new Blob(labelLines) });
  downloadBlob(await createZipArchive(entries), "crops.zip");
}
