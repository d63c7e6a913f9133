/** Opens a form under the lines that are tapped, and shows each of the review's comments under its own lines. */
import { byId, closest, element, findAll, randomId, showScriptedControls } from "./dom.js";
import { allDrafts, formWithKey, readDraft, restoreDrafts, saveDraft, writeDraft } from "./drafts.js";
import { updates } from "./live.js";

const CONTEXT_LINES = 3;
const MOST_LINES = 200;

/**
 * As `CommentAnchor` in the hub.
 * @typedef {{ path: string, version: string, last_line: number, removed_line: number | null, rows: string[], before: string[], after: string[], has_changed?: boolean }} Anchor
 */

const version = document.getElementById("diff")?.dataset.version;
const template = /** @type {HTMLFormElement} */ (/** @type {HTMLTemplateElement} */ (byId("comment")).content.children[0]);
const keyPrefix = `${template.dataset.key} `;

/** @param {HTMLElement} line */
const isRemoved = (line) => line.classList.contains("cut");
/** @param {HTMLElement} line */
const numberOf = (line) => Number(line.firstElementChild?.textContent);
/**
 * The number in the new file of this line or, for a removed line, of the line before it.
 * @param {HTMLElement} line
 */
const positionOf = (line) => (isRemoved(line) ? Number(line.parentElement?.dataset.after) : numberOf(line));
/** @param {HTMLElement} line */
const textOf = (line) => [...(line.lastElementChild?.childNodes ?? [])].filter((node) => !(node instanceof Element && node.matches(".badge"))).map((node) => node.textContent).join("");
/** @param {HTMLElement} line */
const rowOf = (line) => `${isRemoved(line) ? "-" : line.classList.contains("add") ? "+" : " "}${[...textOf(line)].slice(0, 500).join("")}`;

/**
 * Returns the lines from one to another, unless a gap or too many are between them.
 * @param {HTMLElement} from
 * @param {HTMLElement} to
 */
function linesBetween(from, to) {
  const rows = findAll(".line, .gap", closest(from, ".file") ?? document);
  const ends = [rows.indexOf(from), rows.indexOf(to)].sort((first, second) => first - second);
  const lines = rows.slice(ends[0], ends[1] + 1);
  return ends[0] >= 0 && lines.length <= MOST_LINES && lines.every((line) => line.matches(".line")) ? lines : null;
}

/**
 * @param {HTMLElement[]} lines
 * @returns {Anchor}
 */
function anchorOf(lines) {
  const file = /** @type {HTMLElement} */ (closest(lines[0], ".file"));
  const last = positionOf(lines[lines.length - 1]);
  const first = last - lines.filter((line) => !isRemoved(line)).length + 1;
  const byNumber = new Map(findAll(".line:not(.cut)", file).map((line) => [numberOf(line), line]));
  const context = (/** @type {number} */ start, /** @type {number} */ step) => {
    const found = [];
    for (let line; found.length < CONTEXT_LINES && (line = byNumber.get(start + step * found.length)); ) found.push(rowOf(line).slice(1));
    return found;
  };
  const removed_line = lines.every(isRemoved) ? numberOf(lines[0]) : null;
  return { path: file.dataset.path ?? "", version: version ?? "", last_line: last, removed_line, rows: lines.map(rowOf), before: context(first - 1, -1).reverse(), after: context(last + 1, 1) };
}

/**
 * Finds the lines on the page that an anchor covers. Of lines that have changed, it finds the last that stands there now.
 * @param {Anchor} anchor
 */
function linesAt(anchor) {
  const file = anchor.version === version && document.querySelector(`.file[data-path="${CSS.escape(anchor.path)}"]`);
  const lines = file ? findAll(".line", file) : [];
  const there = lines.filter((line) => positionOf(line) === anchor.last_line);
  const asRemoved = there.filter((line) => isRemoved(line) && rowOf(line) === anchor.rows.at(-1));
  const exact = asRemoved.find((line) => numberOf(line) === (anchor.removed_line ?? 0) + anchor.rows.length - 1) ?? asRemoved.at(-1);
  const last = (anchor.has_changed ? there.at(-1) : exact) ?? there.find((line) => !isRemoved(line));
  const end = last ? lines.indexOf(last) + 1 : 0;
  const isWhole = !anchor.has_changed && lines.slice(Math.max(0, end - anchor.rows.length), end).every((line, index) => rowOf(line).slice(1) === anchor.rows[index].slice(1));
  return lines.slice(Math.max(0, end - (isWhole ? anchor.rows.length : 1)), end);
}

/**
 * @param {HTMLFormElement} form
 * @param {string} name
 */
const fieldOf = (form, name) => /** @type {HTMLInputElement} */ (form.querySelector(`[name=${name}]`));

/**
 * Puts a form under its lines, or above the changes if they are not on the page.
 * @param {HTMLFormElement} form
 * @param {Anchor} anchor
 * @param {HTMLElement[]} lines
 */
function placeForm(form, anchor, lines) {
  fieldOf(form, "anchor").value = JSON.stringify(anchor);
  const label = /** @type {HTMLElement} */ (form.querySelector(".meta"));
  const last = lines.at(-1);
  if (last) {
    label.textContent = lines.length > 1 ? `${lines.length} lines` : "To cover several lines, tap another number before you type.";
    last.after(form);
  } else {
    label.replaceChildren(element("span", "", element("code", "", anchor.path), `, line ${anchor.removed_line ?? anchor.last_line}`), element("pre", "", anchor.rows.map((row) => row.slice(1)).join("\n")));
    byId("placeless").append(form);
  }
}

/** @param {string} id */
function newForm(id) {
  const form = /** @type {HTMLFormElement} */ (template.cloneNode(true));
  form.dataset.key = keyPrefix + id;
  fieldOf(form, "id").value = id;
  return form;
}

/** @param {HTMLFormElement} form */
function closeForm(form) {
  writeDraft(form.dataset.key ?? "", null);
  form.remove();
  placeComments();
}

/** @type {{ form: HTMLFormElement, line: HTMLElement } | undefined} The form that was opened last, and the line that opened it. */
let opened;

/**
 * @param {HTMLElement} line
 * @param {boolean} isExtending
 */
function tapLine(line, isExtending) {
  const reused = opened?.form.isConnected && (isExtending || !fieldOf(opened.form, "text").value) ? opened : undefined;
  const range = reused && linesBetween(reused.line, line);
  opened = range ? reused : { form: reused?.form ?? newForm(randomId()), line };
  const form = /** @type {HTMLFormElement} */ (opened?.form);
  placeForm(form, anchorOf(range ?? [line]), range ?? [line]);
  if (fieldOf(form, "text").value) saveDraft(form);
  restoreDrafts();
  placeComments();
  fieldOf(form, "text").focus();
}

/** @param {HTMLElement} comment */
function edit(comment) {
  const { id = "", anchor = "" } = comment.dataset;
  const form = formWithKey(keyPrefix + id) ?? newForm(id);
  placeForm(form, JSON.parse(anchor), linesAt(JSON.parse(anchor)));
  fieldOf(form, "text").defaultValue = comment.querySelector(".words")?.textContent ?? "";
  restoreDrafts();
  placeComments();
  fieldOf(form, "text").focus();
}

/** Shows the comments and the open forms under their lines, as far as those are on the page. */
export function placeComments() {
  for (const { key, draft } of allDrafts()) {
    if (!key.startsWith(keyPrefix) || !draft.values.anchor || !draft.words || formWithKey(key)) continue;
    const anchor = JSON.parse(draft.values.anchor);
    placeForm(newForm(key.slice(keyPrefix.length)), anchor, linesAt(anchor));
  }
  for (const line of findAll(".line.commented")) line.classList.remove("commented");
  const forms = /** @type {HTMLFormElement[]} */ (findAll(`form[data-key^="${CSS.escape(keyPrefix)}"]`));
  for (const form of forms) {
    const anchor = JSON.parse(fieldOf(form, "anchor").value);
    const lines = linesAt(anchor);
    for (const line of lines) line.classList.add("commented");
    if (lines.length > 0 && closest(form, "#placeless") && !form.contains(document.activeElement)) placeForm(form, anchor, lines);
  }

  const copies = new Map(findAll("#diff .comment").map((copy) => [copy.dataset.id, copy]));
  for (const comment of findAll("#review .comment")) {
    const { id = "", anchor: json = "" } = comment.dataset;
    /** @type {Anchor} */
    const anchor = JSON.parse(json);
    const lines = linesAt(anchor);
    const known = copies.get(id);
    const isEdited = Boolean(formWithKey(keyPrefix + id));
    for (const line of lines) line.classList.add("commented");
    // Another device may have moved the comment on to a newer version than this page shows.
    if (known && !isEdited && (anchor.version !== version || known.dataset.source === comment.textContent)) copies.delete(id);
    else if (!isEdited) lines.at(-1)?.after(copyOf(comment));
  }
  for (const outdated of copies.values()) outdated.remove();
}

/** Returns the anchors of the unsent comments and open forms that are for this version, but whose lines are not on the page. */
export function anchorsWithoutLines() {
  const drafted = /** @type {HTMLFormElement[]} */ (findAll("#placeless form")).map((form) => fieldOf(form, "anchor").value);
  /** @type {Anchor[]} */
  const anchors = [...drafted, ...findAll("#send-review .comment").map(({ dataset }) => dataset.anchor ?? "")].map((json) => JSON.parse(json));
  return anchors.filter((anchor) => anchor.version === version && linesAt(anchor).length === 0);
}

/** @param {HTMLElement} comment */
function copyOf(comment) {
  const copy = /** @type {HTMLElement} */ (comment.cloneNode(true));
  copy.removeAttribute("id");
  copy.dataset.source = comment.textContent ?? "";
  showScriptedControls(copy);
  return copy;
}

addEventListener("click", ({ target, shiftKey }) => {
  const line = closest(closest(target, ".line > button"), "#diff .line");
  const edited = closest(closest(target, "[data-edits]"), ".comment");
  const cancelled = /** @type {HTMLFormElement | null} */ (closest(closest(target, "[data-cancels]"), "form"));
  if (line) tapLine(line, shiftKey);
  else if (edited) edit(edited);
  else if (cancelled && (!readDraft(cancelled.dataset.key ?? "")?.words || confirm("Delete what you have typed?"))) closeForm(cancelled);
  else if (closest(target, "[href='#send-review']")) byId("send-review").setAttribute("open", "");
});
addEventListener("sent", ({ target }) => {
  const form = /** @type {HTMLFormElement} */ (target);
  if (!form.dataset.key?.startsWith(keyPrefix)) return;
  // Words that were typed while the comment was being saved become a comment of their own.
  const rest = readDraft(form.dataset.key);
  if (rest?.words) writeDraft(keyPrefix + randomId(), rest);
  closeForm(form);
  restoreDrafts();
});
updates.addEventListener("after", placeComments);
