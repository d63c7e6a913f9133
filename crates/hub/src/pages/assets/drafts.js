/**
 * Keeps what is typed or chosen in any form, in this browser, until the hub has taken it. A draft whose form has left the
 * page is shown at the top of it, so that its words can still be copied.
 */
import { button, byId, copyButton, element, findAll } from "./dom.js";

const PREFIX = `draft ${document.body.dataset.account} `;
const LIFETIME_MS = 30 * 24 * 60 * 60 * 1000;

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */
/** @typedef {Record<string, string>} Values The fields that are not as the hub sent them. A ticked box is "on". */
/**
 * @typedef {object} Attempt The last try at sending a form.
 * @property {string} key By which the hub knows a repeat.
 * @property {string} action
 * @property {string[][]} fields
 * @property {Values} values
 * @property {string[]} files Their names and sizes.
 * @property {number} [unansweredSince] Set while it is to be sent again by itself.
 */
/**
 * @typedef {object} Draft
 * @property {Values} values
 * @property {string} words All that was typed, as opposed to chosen.
 * @property {string} page Where it was last typed.
 * @property {number} at
 * @property {Attempt} [attempt]
 */

/** @type {Map<string, Draft | null>} The drafts that the browser has refused to store. They last as long as the page. */
const unstored = new Map();

/**
 * @param {string} key
 * @returns {Draft | null}
 */
export const readDraft = (key) => (unstored.has(key) ? (unstored.get(key) ?? null) : JSON.parse(localStorage.getItem(PREFIX + key) ?? "null"));

/**
 * @param {string} key
 * @param {Draft | null} draft
 */
export function writeDraft(key, draft) {
  try {
    unstored.delete(key);
    if (draft && (Object.keys(draft.values).length > 0 || draft.attempt)) localStorage.setItem(PREFIX + key, JSON.stringify(draft));
    else localStorage.removeItem(PREFIX + key);
  } catch {
    unstored.set(key, draft);
  }
}

export function allDrafts() {
  const stored = Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX) ? [key.slice(PREFIX.length)] : []));
  return [...new Set([...stored, ...unstored.keys()])].flatMap((key) => {
    const draft = readDraft(key);
    return draft ? [{ key, draft }] : [];
  });
}

/** @param {string} key */
export const formWithKey = (key) => /** @type {HTMLFormElement | null} */ (document.querySelector(`form[data-key="${CSS.escape(key)}"]`));

/** @param {HTMLFormElement} form */
function draftedFields(form) {
  const selector = "textarea, select, input:not([type=hidden], [type=file], [type=password]), [data-drafted]";
  return /** @type {Field[]} */ ([...form.elements].filter((field) => field.matches(selector)));
}

/** @param {Field} field */
const isBox = (field) => field.type === "checkbox";
/** @param {Field} field */
const isTyped = (field) => !isBox(field) && field.type !== "hidden" && !(field instanceof HTMLSelectElement);
/** @param {Field} field */
const nameOf = (field) => (isBox(field) ? `${field.name}=${field.value}` : field.name);
/** @param {Field} field */
const valueOf = (field) => (isBox(field) ? (/** @type {HTMLInputElement} */ (field).checked ? "on" : "") : field.value);

/** @param {Field} field */
function defaultOf(field) {
  if (field instanceof HTMLSelectElement) return ([...field.options].find((option) => option.defaultSelected) ?? field.options[0])?.value ?? "";
  if (isBox(field)) return /** @type {HTMLInputElement} */ (field).defaultChecked ? "on" : "";
  return field.type === "hidden" ? "" : field.defaultValue;
}

/**
 * @param {Field} field
 * @param {string} value
 */
function setValue(field, value) {
  if (valueOf(field) === value) return;
  if (isBox(field)) /** @type {HTMLInputElement} */ (field).checked = value === "on";
  else if (!(field instanceof HTMLSelectElement) || [...field.options].some((option) => option.value === value)) field.value = value;
}

/** @param {HTMLFormElement} form */
export function saveDraft(form) {
  const key = /** @type {string} */ (form.dataset.key);
  const changed = draftedFields(form).filter((field) => valueOf(field) !== defaultOf(field));
  const values = Object.fromEntries(changed.map((field) => [nameOf(field), valueOf(field)]));
  const words = changed.filter(isTyped).map(valueOf).join("\n\n").trim();
  const draft = { attempt: readDraft(key)?.attempt, values, words, page: location.pathname, at: Date.now() };
  writeDraft(key, draft);
  return draft;
}

/** @type {WeakSet<HTMLFormElement>} */
const restored = new WeakSet();

/** @param {HTMLFormElement} form */
function fillIn(form) {
  const draft = readDraft(/** @type {string} */ (form.dataset.key));
  for (const field of draftedFields(form)) {
    const value = draft?.values[nameOf(field)];
    if (value === undefined && field.type === "hidden") continue;
    setValue(field, value ?? defaultOf(field));
    if (value !== undefined) field.closest("details")?.setAttribute("open", "");
  }
  form.dispatchEvent(new Event("restored", { bubbles: true }));
}

/**
 * Takes out of a draft what the hub has now taken. What was typed after that was sent stays.
 * @param {string} key
 * @param {Values} sent
 */
export function removeSent(key, sent) {
  const draft = readDraft(key);
  if (!draft) return;
  const rest = Object.entries(draft.values).flatMap(([name, value]) => {
    if (value === sent[name]) return [];
    // Only a message can go on where the sent one ended. A field with a value of its own was corrected.
    const added = name === "text" && sent[name] && value.startsWith(sent[name]) ? value.slice(sent[name].length).trimStart() : value;
    return added ? [[name, added]] : [];
  });
  const values = Object.fromEntries(rest);
  const words = values.text ?? values.message ?? "";
  // Words that go on keep the choices that they were typed under.
  writeDraft(key, { ...draft, attempt: undefined, values: words ? { ...draft.values, text: undefined, message: undefined, ...values } : values, words });
  const form = formWithKey(key);
  if (!form) return;
  if (words) return fillIn(form);
  form.reset();
  fillIn(form);
}

/** Fills in each form that is new to the page, and shows the drafts that have lost their form. */
export function restoreDrafts() {
  for (const form of /** @type {HTMLFormElement[]} */ (findAll("form[data-key]"))) {
    if (restored.has(form)) continue;
    restored.add(form);
    // Words may have been typed before this script had loaded.
    if (draftedFields(form).some((field) => isTyped(field) && valueOf(field) !== defaultOf(field))) saveDraft(form);
    fillIn(form);
  }
  const isStranded = (/** @type {{ key: string, draft: Draft }} */ { key, draft }) =>
    draft.words && draft.page === location.pathname && !draft.attempt?.unansweredSince && !formWithKey(key);
  const stranded = allDrafts().filter(isStranded);
  const cards = findAll(":scope > *", byId("unsent"));
  for (const card of cards) if (!stranded.some(({ key }) => key === card.dataset.draft)) card.remove();
  for (const { key, draft } of stranded) if (!cards.some((card) => key === card.dataset.draft)) showStranded(key, draft);
}

/**
 * @param {string} key
 * @param {Draft} draft
 */
function showStranded(key, draft) {
  const words = element("pre", "", draft.words);
  const remove = button("Delete these words", () => (writeDraft(key, null), card.remove()));
  const heading = element("p", "", element("b", "", "Not sent. "), "What you were writing this for has gone from the page.");
  const card = element("div", "card question", heading, words, element("div", "buttons", copyButton(words), remove));
  card.dataset.draft = key;
  byId("unsent").append(card);
  card.scrollIntoView({ block: "nearest" });
}

/** Asks before the drafts are deleted along with a session. Returns whether they were. */
export function deleteAllDrafts() {
  const drafts = allDrafts();
  if (drafts.some(({ draft }) => draft.words) && !confirm("This browser has words that you have not sent. Sign out and delete them?")) return false;
  for (const { key } of drafts) writeDraft(key, null);
  return true;
}

addEventListener("input", ({ target }) => {
  const { form } = /** @type {Field} */ (target);
  if (form?.dataset.key) saveDraft(form);
});
// Another tab has typed in the same form, or has sent it.
addEventListener("storage", ({ key }) => {
  const form = key?.startsWith(PREFIX) && formWithKey(key.slice(PREFIX.length));
  if (form) fillIn(form);
});
addEventListener("beforeunload", (event) => [...unstored.values()].some((draft) => draft?.words) && event.preventDefault());
for (const { key, draft } of allDrafts()) if (Date.now() - draft.at > LIFETIME_MS) writeDraft(key, null);
