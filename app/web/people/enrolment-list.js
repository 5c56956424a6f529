/** The result of each photo that was sent for enrolment. Each prompt in the list shows the name that it applies to. */

import { ApiError, getStoredKey, postFile } from "../api.js";
import { createFileError } from "../async-widgets.js";
import { createLimiter } from "../concurrency.js";
import { removeAndRefocus, setChildren, tags } from "../dom.js";
import { createAnnotatedImage, loadPreview } from "../images.js";
import { createField, createNote, createNotice, createRow, createSpinner, createTextInput } from "../widgets.js";
import { createCheckButtons, isFailedCheck } from "./enrolment-checks.js";
import { addPersonChangeListener, createPersonLink } from "./person-actions.js";

/** @import { EnrolmentQuery, PromptCallbacks } from "./enrolment-checks.js" */

const { bdi, button, li, p, span, ul } = tags;

/**
 * Return an empty list, `enrolFiles` to send photos one at a time, and `correctName`.
 * @param {object} options
 * @param {() => void} [options.onChange] Called after each successful enrolment.
 * @param {HTMLInputElement} [options.sourceInput] The input that names are typed into. It follows a rename too.
 */
export function createEnrolmentList({ onChange, sourceInput }) {
  const node = ul({ className: "stack", ariaLive: "polite" });
  const limitRequests = createLimiter(1);
  const key = getStoredKey();
  /** @type {WeakSet<Element>} */
  const enrolledItems = new WeakSet();
  /** @type {HTMLElement[]} */
  let latestItems = [];
  /** @type {WeakMap<Element, EnrolmentQuery>} Each item's latest query. A queued request reads it when it is sent. */
  const queries = new WeakMap();
  const keyChange = new AbortController();
  addEventListener("keychange", () => keyChange.abort(), { once: true });

  /**
   * Enrol `file`, and show the result, a prompt or an error in `item`.
   * @param {HTMLElement} item
   * @param {InputFile} file
   * @param {EnrolmentQuery} query
   */
  async function enrolFile(item, file, query) {
    queries.set(item, query);
    setChildren(item, createSpinner(`Enrolling ${file.name}`));
    try {
      const options = { query, key, signal: keyChange.signal };
      /** @type {Api.Enrolment} */
      const enrolment = await limitRequests(() => postFile("/v1/people/enroll", file, options));
      const link = createPersonLink(enrolment.person_id, enrolment.name);
      const message = enrolment.added
        ? p("Enrolled ", link, " from ", bdi(file.name), ".")
        : p(bdi(file.name), " is already there, under ", link, ".");
      setChildren(item, message);
      enrolledItems.add(item);
      onChange?.();
    } catch (error) {
      if (keyChange.signal.aborted) return;
      /** @param {Partial<EnrolmentQuery>} [changes] */
      const onRetry = (changes) => enrolFile(item, file, { ...query, ...changes });
      const prompt = renderPrompt(error, file, query, { onRetry, onDismiss: () => removeAndRefocus(item) });
      setChildren(item, await prompt.catch((unhandledError) => createFileError(file.name, unhandledError, onRetry)));
    }
  }

  /**
   * Enrol `files` as `name`. Earlier items that succeeded or were dismissed are removed.
   * @param {InputFile[]} files
   * @param {string} name
   */
  function enrolFiles(files, name) {
    for (const item of [...node.children]) if (enrolledItems.has(item) || !item.hasChildNodes()) item.remove();
    latestItems = files.map(() => node.appendChild(li({ className: "stack" })));
    for (const [index, file] of files.entries()) enrolFile(latestItems[index], file, { name });
  }

  /**
   * Put `name` into the prompts of the latest files, which a correction after a failed check is meant for.
   * @param {string} name
   */
  function correctName(name) {
    for (const input of latestItems.flatMap((item) => [...item.querySelectorAll("input")])) input.value = name;
  }

  /**
   * Update the queued photos, prompts and links of a changed person. Their old name would enrol a second person.
   * @param {Api.Person} previous
   * @param {Api.Person | null} current
   */
  function followPersonChange(previous, current) {
    const previousHash = createPersonLink(previous.person_id, previous.name).hash;
    for (const link of [...node.querySelectorAll("a")].filter(({ hash }) => hash === previousHash)) {
      link.replaceWith(current ? createPersonLink(current.person_id, current.name) : bdi(previous.name));
    }
    if (!current) return;
    for (const query of [...node.children].map((item) => queries.get(item))) {
      if (query?.name === previous.name) query.name = current.name;
    }
    for (const input of [...node.querySelectorAll("input"), ...(sourceInput ? [sourceInput] : [])]) {
      if (input.value.trim() === previous.name) input.value = current.name;
    }
    for (const name of node.querySelectorAll(".person-name")) {
      if (name.textContent === previous.name) name.textContent = current.name;
    }
  }

  addPersonChangeListener(followPersonChange);
  return { node, enrolFiles, correctName, followPersonChange };
}

/**
 * Resolve to the prompt that lets the user resolve `error`: a face selector or a failed check. Rethrows other errors.
 * @param {unknown} error
 * @param {InputFile} file
 * @param {EnrolmentQuery} query
 * @param {PromptCallbacks} callbacks
 */
async function renderPrompt(error, file, query, callbacks) {
  if (error instanceof ApiError && error.problem.boxes) {
    return renderFaceSelector(error.problem, file, query.name, callbacks);
  }
  if (!isFailedCheck(error)) throw error;
  const nameInput = createTextInput({ value: query.name });
  return createNotice(
    p({ role: "alert" }, bdi(file.name), `: ${error.message}`),
    createField("Enrol it as", nameInput),
    createCheckButtons(error.problem, query, nameInput, callbacks),
  );
}

/**
 * Resolve to `file` with a button on each face, numbered from the left.
 * @param {Api.Problem} problem A `several_faces` problem.
 * @param {InputFile} file
 * @param {string} name
 * @param {PromptCallbacks} callbacks
 */
async function renderFaceSelector({ boxes = [], truncated }, file, name, { onRetry, onDismiss }) {
  const nameInput = createTextInput({ value: name });
  const overlays = boxes
    .toSorted((a, b) => a.x - b.x)
    .map((box, index) => {
      const selectFace = () =>
        nameInput.reportValidity() && onRetry({ face: boxes.indexOf(box), name: nameInput.value });
      const badge = span({ className: "badge" }, `${index + 1}`);
      return { box, node: button({ className: "box", ariaLabel: `Face ${index + 1}`, onclick: selectFace }, badge) };
    });
  return [
    p(bdi(file.name), " shows several people. Choose a face."),
    createRow(createField("Enrol it as", nameInput), button({ onclick: onDismiss }, "Leave it out")),
    truncated && createNote("Not every face is marked. If theirs is not, crop the photo."),
    createAnnotatedImage(await loadPreview(file), overlays),
  ];
}
