/** Keeps a page of the dashboard current, and sends its forms without leaving it. */
import { oversizedFile } from "./forms.js";
import { followTranscript, handOverToTimeline, isAtEnd } from "./transcript.js";

/** How long a list's buttons rest after it has moved, so that a tap meant for one card cannot land on the next. */
const GUARD_MS = 700;
/** The hub says something at least every 25 seconds. */
const SILENCE_MS = 60_000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {WeakMap<Element, string>} Each element as the hub last sent it, before anything here changed it. */
const sent = new WeakMap();
/** @param {Element} root */
const remember = (root) => [root, ...root.querySelectorAll("[id]"), ...root.children].forEach((it) => sent.set(it, it.outerHTML));

/** @param {Element} parent */
const isKeyed = (parent) => parent.childNodes.length > 0 && [...parent.childNodes].every((it) => it instanceof Element && it.id);

/**
 * @param {HTMLInputElement} from
 * @param {HTMLInputElement} to
 */
function copyInput(from, to) {
  if (to.type === "file") to.files = from.files;
  else to.value = from.value;
}

/**
 * Makes `old` hold what `fresh` does. A part that has not changed is left alone, and so is what was typed or opened.
 * @param {Element} old
 * @param {Element} fresh
 * @returns {boolean} Whether anything changed.
 */
function update(old, fresh) {
  if (sent.get(old) === fresh.outerHTML) return false;
  sent.set(old, fresh.outerHTML);
  if (isKeyed(old) && isKeyed(fresh)) {
    const wanted = [...fresh.children];
    for (const child of [...old.children]) if (!wanted.some(({ id }) => id === child.id)) child.remove();
    wanted.forEach((child, index) => {
      const kept = [...old.children].find(({ id }) => id === child.id);
      if (kept) update(kept, child);
      else remember(child);
      if (old.children[index] !== (kept ?? child)) old.insertBefore(kept ?? child, old.children[index] ?? null);
    });
  } else {
    const fields = (/** @type {Element} */ root) => [.../** @type {NodeListOf<HTMLInputElement>} */ (root.querySelectorAll("textarea, select, input:not([type=hidden])"))];
    const [before, after, opened] = [fields(old), fields(fresh), [...old.querySelectorAll("details")].map(({ open }) => open)];
    const focused = before.findIndex((field) => field === document.activeElement);
    remember(fresh);
    fresh.querySelectorAll("details").forEach((details, index) => (details.open ||= opened[index] ?? false));
    old.replaceChildren(...fresh.childNodes);
    if (before.length === after.length) after.forEach((field, index) => (copyInput(before[index], field), index === focused && field.focus()));
  }
  for (const name of ["class", "aria-current", "data-live"]) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  return true;
}

function showTimes() {
  const relative = new Intl.RelativeTimeFormat("en", { style: "short", numeric: "auto" });
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const minutes = Math.trunc((+at - Date.now()) / 60_000);
    time.title = at.toLocaleString();
    if (minutes === 0) time.textContent = "just now";
    else if (Math.abs(minutes) < 60) time.textContent = relative.format(minutes, "minute");
    else if (Math.abs(minutes) < 24 * 60) time.textContent = relative.format(Math.trunc(minutes / 60), "hour");
    else time.textContent = at.toLocaleDateString(undefined, { dateStyle: "medium" });
  }
}

/** @type {WeakMap<Element, number>} */
const guards = new WeakMap();
/** @param {Element} region */
function guard(region) {
  const rest = (/** @type {boolean} */ isResting) => region.querySelectorAll("button:not([hidden])").forEach((it) => it.toggleAttribute("disabled", isResting));
  rest(true);
  clearTimeout(guards.get(region));
  guards.set(region, setTimeout(() => rest(false), GUARD_MS));
}

async function load() {
  const regions = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-live]"))];
  const response = await fetch(regions.find(({ dataset }) => dataset.live)?.dataset.live ?? location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // The sign-in has ended, or the task is gone, and the page itself says which.
  if (!page.querySelector("body.dashboard")) return void (response.status < 500 && location.reload());
  const follows = document.querySelector("[data-follow]") && isAtEnd();
  document.title = page.title;
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (fresh && update(region, fresh) && "guard" in region.dataset) guard(region);
  }
  showTimes();
  handOverToTimeline();
  if (follows) scrollTo(0, document.body.scrollHeight);
}

/** @type {Promise<void> | undefined} */
let loading;
let isStale = false;
/** Ends once the page is current. There is one load at a time, so that an older page never lands on a newer. */
async function refresh() {
  isStale = true;
  if (document.hidden) return;
  await (loading ??= (async () => {
    while (isStale) {
      isStale = false;
      await load().catch(() => {});
    }
    loading = undefined;
  })());
}

function listen(pause = 250) {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/live`);
  let timer = 0;
  const again = () => {
    clearTimeout(timer);
    socket.onclose = socket.onmessage = null;
    socket.close();
    byId("offline").hidden = pause < 1000;
    void refresh();
    setTimeout(() => listen(Math.min(pause * 2, 8000)), pause);
  };
  socket.onclose = again;
  socket.onmessage = ({ data }) => {
    [pause, byId("offline").hidden] = [250, true];
    clearTimeout(timer);
    timer = setTimeout(again, SILENCE_MS);
    if (data === "changed") void refresh();
  };
}

let toastTimer = 0;
/** @param {string} words */
function toast(words) {
  byId("toast").textContent = words.replaceAll("`", "");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 3000 + 40 * words.length);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function send(form, button) {
  if (form.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  form.ariaBusy = "true";
  form.querySelector(":scope > .problem")?.remove();
  try {
    const problem = oversizedFile(form);
    if (problem) throw new Error(problem);
    const fields = new FormData(form, button);
    const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(/** @type {string[][]} */ ([...fields]));
    const response = await fetch(form.action, { method: "POST", headers: { accept: "application/json" }, body }).catch(() => {
      throw new Error("The hub did not answer. Try again: nothing is done twice");
    });
    const answer = await response.json().catch(() => ({ error: "You are no longer signed in, or the hub is away. Load the page again" }));
    if (!response.ok) throw new Error(answer.error);
    form.reset();
    if (answer.go) return sessionStorage.setItem("toast", answer.message), location.assign(answer.go);
    // The hub has escaped all that is in an offer, as in any page.
    document.getElementById("outcome")?.replaceChildren(...new DOMParser().parseFromString(answer.offer ?? "", "text/html").body.children);
    toast(answer.message);
    form.querySelector("[name=client_id]")?.setAttribute("value", crypto.getRandomValues(new BigUint64Array(2)).join("-"));
    await refresh();
  } catch (error) {
    const words = /** @type {Error} */ (error).message.replaceAll("`", "");
    form.append(Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: words.replace(/\.?$/, ".") }));
    form.lastElementChild?.scrollIntoView({ block: "nearest" });
  }
  form.ariaBusy = null;
}

/** @param {string} about */
function commentForm(about) {
  const form = /** @type {HTMLFormElement} */ (/** @type {HTMLTemplateElement} */ (byId("comment")).content.children[0].cloneNode(true));
  form.querySelector("[name=about]")?.setAttribute("value", about);
  form.addEventListener("reset", () => form.remove());
  return form;
}

/** @param {HTMLElement} line */
function comment(line) {
  if (line.nextElementSibling?.matches("form")) return line.nextElementSibling.querySelector("textarea")?.focus();
  const [number, code] = [...line.children].map(({ textContent }) => textContent ?? "");
  const path = /** @type {HTMLElement} */ (line.closest("[data-path]")).dataset.path;
  const which = line.matches(".cut") ? `the removed line ${number}` : `line ${number}`;
  const form = commentForm(`A review comment on ${path}, ${which}:\n> ${code.slice(0, 500)}`);
  line.after(form);
  form.querySelector("textarea")?.focus();
}

/**
 * Where the tab keeps a form's unsent words, so that they outlast its page. It ends with what a comment is about.
 * @param {HTMLFormElement} form
 */
function draftKey(form) {
  const fields = new FormData(form);
  return `${location.pathname} ${fields.get("machine") ?? ""}${fields.get("question") ?? ""}\n${fields.get("about") ?? ""}`;
}

function restoreDrafts() {
  // The line may have moved or gone, so its comment comes back above the diff.
  for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith(`${location.pathname} `) && byId("drafts"))) {
    const about = key.slice(key.indexOf("\n") + 1);
    const form = Object.assign(commentForm(about), { className: "card" });
    form.prepend(Object.assign(document.createElement("pre"), { textContent: about }));
    byId("drafts").append(form);
  }
  for (const box of document.querySelectorAll("textarea")) if (box.form) box.value ||= sessionStorage.getItem(draftKey(box.form)) ?? "";
}

addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.form) sessionStorage.setItem(draftKey(target.form), target.value);
});
addEventListener("reset", ({ target }) => sessionStorage.removeItem(draftKey(/** @type {HTMLFormElement} */ (target))), { capture: true });
addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.matches("[action^='/do/']")) return;
  event.preventDefault();
  void send(form, event.submitter);
});
addEventListener("input", ({ target }) => {
  const form = /** @type {HTMLInputElement} */ (target).form;
  if (!form?.matches("[data-search]")) return;
  history.replaceState(null, "", `?${new URLSearchParams(/** @type {string[][]} */ ([...new FormData(form)]))}`);
  void refresh();
});
addEventListener("click", ({ target }) => {
  const button = /** @type {Element} */ (target).closest(".line > button");
  if (button?.parentElement) comment(button.parentElement);
});
addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey } = event;
  if (target instanceof HTMLTextAreaElement && key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
});
document.addEventListener("visibilitychange", refresh);

document.querySelectorAll("[data-live]").forEach(remember);
restoreDrafts();
showTimes();
setInterval(showTimes, 30_000);
toast(sessionStorage.getItem("toast") ?? "");
sessionStorage.removeItem("toast");
listen();
followTranscript(refresh);
