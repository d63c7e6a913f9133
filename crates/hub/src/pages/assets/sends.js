/**
 * Sends any of the dashboard's forms without leaving the page, and shows what came of it. A form that carries words has a
 * key, so it can be sent again when no answer comes, even after a reload, and is still taken only once.
 */
import { button, byId, copyButton, element, findAll, parsePage, problemElement, randomId } from "./dom.js";
import { allDrafts, formWithKey, readDraft, removeSent, restoreDrafts, saveDraft, writeDraft } from "./drafts.js";
import { attachedFiles, oversizedFile, setFiles } from "./forms.js";
import { refresh, updates } from "./live.js";

/** Longer than the hub waits for a landing. An upload has no limit. */
const ANSWER_TIMEOUT_MS = 60_000;
/** After this long, a send that got no answer waits for the owner, who may have moved on. */
const RESEND_WINDOW_MS = 10 * 60_000;
const RESEND_PAUSE_MS = 2000;

/** @typedef {{ message: string, go: string | null, offer: string | null }} Answer */
/** @typedef {import("./drafts.js").Attempt} Attempt */

/** No answer came from the hub itself, so it may or may not have acted. */
export class NoAnswer extends Error {}

/**
 * Posts fields to one of the hub's forms.
 * @param {string} action
 * @param {string[][]} fields
 * @param {File[]} files
 * @returns {Promise<Answer>}
 */
export async function post(action, fields, files = []) {
  const all = [["proof", document.body.dataset.proof ?? ""], ...fields];
  const multipart = new FormData();
  for (const [name, value] of all) multipart.append(name, value);
  for (const file of files) multipart.append("files", file);
  const request = files.length > 0 ? { body: multipart } : { body: new URLSearchParams(all), signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) };
  const response = await fetch(action, { method: "POST", headers: { accept: "application/json" }, ...request }).catch(() => null);
  if (response?.status === 401) throw new Error("You are no longer signed in, so nothing was sent");
  const answer = await response?.json().catch(() => null);
  if (response?.ok && typeof answer?.message === "string") return answer;
  throw typeof answer?.error === "string" ? new Error(answer.error) : new NoAnswer("The hub did not answer");
}

let toastTimer = 0;
/** @param {string} words */
export function toast(words) {
  byId("toast").textContent = words.replaceAll("`", "");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 3000 + 40 * words.length);
}

/**
 * Shows a card over the page until it is closed.
 * @param {Element} card
 */
function showCard(card) {
  const copy = card.matches("[data-offers-copy]") ? findAll("pre", card).map(copyButton) : [];
  card.append(element("div", "buttons", ...copy, button("Close", () => card.remove())));
  byId("outcome").append(card);
  card.scrollIntoView({ block: "nearest" });
}

/**
 * Shows a problem in its form, or over the page if the form has gone.
 * @param {HTMLFormElement | null} form
 * @param {string} words
 */
export function showProblem(form, words) {
  const problem = problemElement("p", words.replaceAll("`", "").replace(/\.?$/, "."));
  if (!form?.isConnected) return showCard(element("div", "card failed", problem));
  clearProblem(form);
  form.append(problem);
  problem.scrollIntoView({ block: "nearest" });
}

/** Takes away the cards of earlier failures, which would be read as the outcome of what the owner does next. */
export const clearOldProblems = () => findAll("#outcome > .failed").forEach((card) => card.remove());

/** @param {HTMLFormElement | null} form */
const clearProblem = (form) => form?.querySelector(":scope > .problem")?.remove();

/** @type {Set<string>} The keys of the forms that are being sent. */
const underWay = new Set();
/** @type {Map<string, File[]>} The files of each attempt. They cannot be stored, so they last as long as the page. */
const filesOfAttempts = new Map();
/** @type {Set<HTMLFormElement>} The forms with no key that got no answer. */
const unanswered = new Set();

/**
 * @param {string} key
 * @param {Attempt | undefined} attempt
 */
function storeAttempt(key, attempt) {
  const draft = readDraft(key);
  if (draft) writeDraft(key, { ...draft, attempt });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @param {string[][]} moreFields
 */
export async function send(form, submitter, moreFields = []) {
  const key = /** @type {string} */ (form.dataset.key);
  if (underWay.has(key) || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  clearOldProblems();
  const problem = oversizedFile(form);
  if (problem) return showProblem(form, problem);
  const isSent = (/** @type {[string, FormDataEntryValue]} */ [name, value]) => typeof value === "string" && name !== "proof" && name !== "back";
  const fields = [.../** @type {string[][]} */ ([...new FormData(form, submitter)].filter(isSent)), ...moreFields];
  const files = attachedFiles(form);
  const draft = saveDraft(form);
  const attempt = { key: randomId(), action: form.getAttribute("action") ?? "", fields, values: draft.values, files: files.map(({ name, size }) => `${name} ${size}`) };
  if (!("resends" in form.dataset)) return deliver(key, attempt, form);

  const describe = (/** @type {Attempt} */ it) => JSON.stringify([it.fields.filter(([name]) => name !== "client_id"), it.files]);
  const keyed = { ...attempt, key: draft.attempt && describe(draft.attempt) === describe(attempt) ? draft.attempt.key : attempt.key, unansweredSince: Date.now() };
  filesOfAttempts.set(keyed.key, files);
  writeDraft(key, { ...draft, attempt: keyed });
  return deliver(key, keyed, form);
}

/**
 * @param {string} key
 * @param {Attempt} attempt
 * @param {HTMLFormElement | null} form
 */
async function deliver(key, attempt, form) {
  const files = filesOfAttempts.get(attempt.key) ?? [];
  underWay.add(key);
  form?.setAttribute("aria-busy", "true");
  clearProblem(form);
  /** @type {Answer | Error} */
  const answer = await post(attempt.action, attempt.unansweredSince ? [...attempt.fields, ["key", attempt.key]] : attempt.fields, files).catch((error) => error);
  underWay.delete(key);
  form?.removeAttribute("aria-busy");
  if (answer instanceof NoAnswer) return reportNoAnswer(attempt, form);
  if (answer instanceof Error) {
    storeAttempt(key, attempt.unansweredSince ? { ...attempt, unansweredSince: undefined } : undefined);
    await refresh();
    restoreDrafts();
    return showProblem(form, answer.message);
  }

  const others = form ? attachedFiles(form).filter((file) => !files.includes(file)) : [];
  filesOfAttempts.delete(attempt.key);
  if (form && !readDraft(key)) form.reset();
  removeSent(key, attempt.values);
  if (form) setFiles(form, others);
  form?.dispatchEvent(new Event("sent", { bubbles: true }));
  if (answer.go && form?.isConnected) return sessionStorage.setItem("toast", answer.message), location.assign(answer.go);
  // The hub has escaped all that is in an offer, as in any page.
  for (const card of [...parsePage(answer.offer ?? "").body.children]) showCard(card);
  toast(answer.message);
  await refresh();
}

/**
 * @param {Attempt} attempt
 * @param {HTMLFormElement | null} form
 */
function reportNoAnswer(attempt, form) {
  if (attempt.unansweredSince) {
    if (form?.isConnected) showProblem(form, "The hub did not answer. This is sent again when it does, and is not taken twice");
    setTimeout(refresh, RESEND_PAUSE_MS);
  } else if (form) {
    if (form.isConnected) showProblem(form, "The hub did not answer, so this may or may not have been done");
    unanswered.add(form);
    void refresh();
  }
}

/** Sends again what got no answer, now that the hub answers. */
function settleUnanswered() {
  if (unanswered.size > 0) toast("The answer to that was lost. This page is current, and shows whether it was done.");
  unanswered.forEach(clearProblem);
  unanswered.clear();
  for (const { key, draft } of allDrafts()) {
    const { attempt } = draft;
    if (!attempt?.unansweredSince || underWay.has(key)) continue;
    const form = formWithKey(key);
    const hasItsFiles = attempt.files.length === 0 || filesOfAttempts.has(attempt.key);
    if (hasItsFiles && Date.now() - attempt.unansweredSince < RESEND_WINDOW_MS) {
      if (!recentlyResent.has(key)) resend(key, attempt, form);
    } else if (form || draft.page === location.pathname) {
      storeAttempt(key, { ...attempt, unansweredSince: undefined });
      const files = attempt.files.length > 0 && !hasItsFiles ? ", with its files attached again" : "";
      if (form) showProblem(form, `This may not have reached the hub. Send it as it is${files}, and it is not taken twice`);
    }
  }
}

/** @type {Set<string>} */
const recentlyResent = new Set();
/**
 * @param {string} key
 * @param {Attempt} attempt
 * @param {HTMLFormElement | null} form
 */
function resend(key, attempt, form) {
  recentlyResent.add(key);
  setTimeout(() => recentlyResent.delete(key), RESEND_PAUSE_MS / 2);
  void deliver(key, attempt, form);
}

updates.addEventListener("after", settleUnanswered);
addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.key || event.defaultPrevented) return;
  event.preventDefault();
  void send(form, event.submitter);
});
