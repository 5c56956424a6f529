/** Builds the curl command that repeats a request in any POSIX shell, with no setup. */

import { buildUrl, getStoredKey } from "./api.js";
import { readAsDataUrl, tags } from "./dom.js";
import { createNote, createRow } from "./widgets.js";

const { button, details, pre, summary } = tags;
const MAX_EMBEDDED_BYTES = 100_000;

/** @param {string} text */
const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Return a collapsed panel with the curl command that posts `file` to `path`, and a button that copies it.
 * The command embeds the image if it is small or has no file on disk (it was pasted, drawn or captured).
 * @param {string} path
 * @param {Query} query
 * @param {Blob & { isPasted?: boolean }} file
 */
export function createCurlPanel(path, query, file) {
  const isLargeDiskFile = !file.isPasted && file instanceof File && file.size > MAX_EMBEDDED_BYTES;
  const fileName = isLargeDiskFile ? file.name : null;

  /**
   * @param {string | null} key
   * @param {string} dataUrl
   */
  function formatCommand(key, dataUrl) {
    const keyOption = key ? ` -H ${quoteForShell(`X-API-Key: ${key}`)}` : "";
    const data = fileName ? quoteForShell(`@./${fileName}`) : `@- <<'END'\n{"image": "${dataUrl}"}\nEND\n`;
    return `curl ${quoteForShell(buildUrl(path, query))}${keyOption} --data-binary ${data}`;
  }

  async function copyCommand() {
    copyToClipboard(formatCommand(getStoredKey(), fileName ? "" : await readAsDataUrl(file)));
    copyButton.textContent = "Copied";
  }

  const copyButton = button({ onclick: copyCommand }, getStoredKey() ? "Copy, with your key" : "Copy");
  const redactedCommand = formatCommand(getStoredKey() && "…", "…");
  return details(
    summary("Repeat this with curl"),
    pre({ tabIndex: 0 }, redactedCommand),
    createRow(copyButton, fileName && createNote("Run it in the file's folder.")),
  );
}

/**
 * Copy `text` with `execCommand`. `navigator.clipboard` is undefined over plain HTTP, which home servers often use.
 * @param {string} text
 */
function copyToClipboard(text) {
  /** @param {ClipboardEvent} event */
  function setClipboardText(event) {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", setClipboardText, { once: true });
  document.execCommand("copy");
}
