/** Gets fields ready for trusted input, and says what came of it. */
/* global elementOf, mask, maskedAs, nextFrame */
/* exported readyToFill, fillSecret, readyToSelect, isSelected, isChecked, focusOn, isFileInput */

/** Kinds of input that have a picker and take no typed text. */
const PICKER_TYPES = ["date", "time", "datetime-local", "month", "week", "color", "range"];

/** @param {number} ref */
function focusOn(ref) {
  const element = elementOf(ref);
  element.focus();
  const root = /** @type {Document} */ (element.getRootNode());
  if (root.activeElement !== element) throw `e${ref} did not take the focus, so nothing was typed; it may be hidden, or behind a dialog`;
  return element;
}

/** @param {number} ref */
function editable(ref) {
  const element = elementOf(ref);
  const isField = element.matches("textarea, input:not([type=checkbox], [type=radio], [type=file], [type=button], [type=submit], [type=reset], [type=image])");
  if (!isField && !element.isContentEditable) throw `e${ref} is not a field that takes text`;
  if (element.matches(":disabled, [readonly]")) throw `e${ref} is disabled or read-only`;
  focusOn(ref);
  if (isField) /** @type {HTMLInputElement} */ (element).select();
  else getSelection()?.selectAllChildren(element);
  return /** @type {HTMLInputElement} */ (element);
}

/**
 * Selects a field's text, so that typing replaces it. Says "set" if it has set the value itself, and "hidden" if the text
 * may be elsewhere, as when a code editor takes its keys through an empty textarea.
 * @param {number} ref
 * @param {string} text
 */
function readyToFill(ref, text) {
  const field = editable(ref);
  if (field.type === "number" && Number.isNaN(Number(text))) throw `e${ref} takes only a number`;
  if (field.maxLength >= 0 && text.length > field.maxLength) throw `e${ref} takes at most ${field.maxLength} characters; for a row of boxes, use \`type\``;
  if (!PICKER_TYPES.includes(field.type)) return expectPlainText(field), field.type === "textarea" && !field.value ? "hidden" : "selected";
  const old = field.value;
  field.value = text.trim();
  if (field.value !== text.trim() && field.value !== text.trim().toLowerCase()) {
    field.value = old;
    throw `e${ref} takes a ${field.type} as HTML writes it, such as 2026-01-31, 13:45 or #ff8800`;
  }
  for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  return "set";
}

/**
 * Shows a field that held a secret once that secret has been typed over, and no sooner.
 * @param {HTMLInputElement} field
 */
function expectPlainText(field) {
  const old = field.value;
  if (maskedAs(field)) addEventListener("input", () => field.value.includes(old) || mask(field, "", null), { capture: true, once: true });
}

/**
 * Checks the origin and types within this document, so that no other frame can get the text by taking the focus.
 * A field for one character is the first of a row of boxes.
 * @param {number} ref
 * @param {string[]} sites
 * @param {string} value
 * @param {string | null} mark
 */
async function fillSecret(ref, sites, value, mark) {
  if (!sites.includes(origin)) throw `e${ref} is in a frame from ${origin}, and that login is typed only on ${sites.join(", ")}`;
  if (!elementOf(ref).matches("input, textarea")) throw `a secret goes only into an input or a textarea, and e${ref} is neither`;
  const first = editable(ref);
  const boxes = [.../** @type {Document} */ (first.getRootNode()).querySelectorAll("input")].filter((input) => input.maxLength === 1);
  const [fields, pieces] = boxes.includes(first) ? [boxes.slice(boxes.indexOf(first)), [...value]] : [[first], [value]];
  if (fields.length < pieces.length || (first.maxLength > 1 && value.length > first.maxLength)) throw `e${ref} is too short for that secret`;
  for (const [index, piece] of pieces.entries()) {
    // The page may enable the next box only once it has drawn the last.
    if (index) await nextFrame();
    const field = fields[index];
    if (mark) mask(field, piece, mark);
    field.focus();
    field.select();
    const hasFocus = /** @type {Document} */ (field.getRootNode()).activeElement === field;
    if (!hasFocus || !document.execCommand("insertText", false, piece)) throw `e${ref} did not take the text`;
  }
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[]} values
 */
function optionsFor(select, values) {
  const all = [...select.options];
  return values.map((value) => {
    const option = all.find((option) => option.value === value) ?? all.find((option) => option.label.trim().toLowerCase() === value.trim().toLowerCase());
    if (!option) throw `it has no option ${JSON.stringify(value)}. It has ${JSON.stringify(all.slice(0, 300).map((option) => option.label))}`;
    if (option.matches(":disabled")) throw `the option ${JSON.stringify(value)} is disabled`;
    return option;
  });
}

/**
 * Leaves a select one real key press away from the choice, so that the page gets trusted events. Returns that key.
 * @param {number} ref
 * @param {string[]} values
 */
function readyToSelect(ref, values) {
  const select = elementOf(ref);
  if (!(select instanceof HTMLSelectElement)) throw `e${ref} is not a <select>; click it, and then click its option`;
  if (select.disabled) throw `e${ref} is disabled`;
  if (!select.multiple && values.length !== 1) throw `e${ref} takes one value`;
  const wanted = optionsFor(select, values);
  if (isSelected(ref, values)) return null;
  if (!select.multiple && select.size <= 1 && !wanted[0].hidden && select.checkVisibility({ visibilityProperty: true })) {
    focusOn(ref);
    select.selectedIndex = wanted[0].index - 1;
    return "arrowdown";
  }
  // No key picks several options, or reaches a select that a widget has hidden.
  for (const option of select.options) option.selected = wanted.includes(option);
  for (const type of ["input", "change"]) select.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  return null;
}

/**
 * @param {number} ref
 * @param {string[]} values
 */
function isSelected(ref, values) {
  const select = /** @type {HTMLSelectElement} */ (elementOf(ref));
  const wanted = optionsFor(select, values);
  return [...select.options].every((option) => option.selected === wanted.includes(option));
}

/** @param {number} ref */
function isChecked(ref) {
  const element = elementOf(ref);
  if (element.matches("input[type=checkbox], input[type=radio]")) return /** @type {HTMLInputElement} */ (element).checked;
  if (!element.hasAttribute("aria-checked")) throw `e${ref} is not a checkbox, a radio button or a switch; use \`click_ref\``;
  return element.getAttribute("aria-checked") === "true";
}

/** @param {number} ref */
function isFileInput(ref) {
  return elementOf(ref).matches("input[type=file]");
}
