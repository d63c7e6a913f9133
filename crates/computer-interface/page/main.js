/** The viewer: its token, its top bar, who has control, and its panels. */
import "./jobs.js";
import "./pointer.js";
import "./screen.js";

import { backToLive, clockTime, isAgentAtWork } from "./activity.js";
import { byId, notify, setText } from "./dom.js";
import { showFolder } from "./files.js";
import { focusKeys, isDriving } from "./keyboard.js";
import { check, connect, on, send } from "./connection.js";

/** @typedef {{ driver: "you" | "other" | null, watching: number, ask: string | null }} People */

const { body, title: TITLE } = document;
const control = /** @type {HTMLButtonElement} */ (byId("control"));
const gate = /** @type {HTMLDialogElement} */ (byId("gate"));
const hasMouse = matchMedia("(pointer: fine)").matches;
/** @type {People | undefined} This is undefined while there is no connection. */
let people;

function render() {
  const [state, words] = !people ? ["away", gate.open ? "not connected" : "reconnecting"]
    : people.driver ? ["person", people.driver === "you" ? "you're driving" : "someone is driving"]
    : people.ask !== null ? ["person", "waiting for you"]
    : isAgentAtWork() ? ["working", "agent at work"] : ["idle", "idle"];
  byId("status").dataset.state = state;
  setText(byId("status"), words);
  setText(byId("clock"), clockTime().slice(0, 5));
  setText(byId("watching"), [body.classList.contains("watcher") && "view only", people && people.watching > 1 && `${people.watching} watching`].filter(Boolean).join(" · "));
  setText(control, people?.driver === "you" ? "Give it back" : "Take control");
  setText(byId("ask-text"), people?.ask ?? "");
  byId("ask").hidden = !people?.ask;
  control.disabled = !people;
  body.classList.toggle("away", !people);
  body.classList.toggle("driving", people?.driver === "you");
  const title = people?.ask ? `● Needs you · ${TITLE}` : TITLE;
  if (document.title !== title) document.title = title;
}

function take() {
  backToLive();
  notify("");
  send({ type: "take" });
  check();
  // A phone would open its keyboard over the screen.
  if (hasMouse) focusKeys();
}

/** @param {"done" | "declined"} outcome */
function giveBack(outcome) {
  send({ type: "give_back", outcome });
  control.focus();
}

control.addEventListener("click", () => (isDriving() ? giveBack("done") : take()));
byId("ask-done").addEventListener("click", () => giveBack("done"));
byId("ask-decline").addEventListener("click", () => giveBack("declined"));
byId("keyboard").addEventListener("click", () => (take(), focusKeys()));
byId("stage").addEventListener("dblclick", () => isDriving() || notify(body.classList.contains("watcher") ? "This link can only watch." : "Take control first."));
for (const button of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-open]"))) {
  button.addEventListener("click", () => (take(), send({ type: "open", app: button.dataset.open })));
}

on("hello", ({ may_drive }) => (body.classList.toggle("watcher", !may_drive), notify("")));
on("people", (/** @type {People} */ now) => {
  const hasLost = isDriving() && now.driver !== "you";
  people = now;
  render();
  if (!hasLost || document.activeElement !== byId("keys")) return;
  notify(now.driver ? "Someone else took control." : "Control went back to the agent.");
  // At a desk the field keeps the focus, or else what is typed next would press the page's own buttons.
  if (!hasMouse) byId("keys").blur();
});
on("activity", render);
on("notice", ({ text }) => notify(text));
on("closed", ({ reason }) => ((people = undefined), render(), reason && notify(reason)));
setInterval(() => people && render(), 1000);

const tabs = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[role=tab]"))];

/** @param {HTMLElement} chosen */
function showTab(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(tab.getAttribute("aria-controls") ?? "").hidden = tab !== chosen;
  }
  if (chosen.id === "files-tab") showFolder();
}

/** @param {boolean} isOpen */
function showPanel(isOpen) {
  byId("side").hidden = !isOpen;
  byId("panel").ariaExpanded = String(isOpen);
}

for (const tab of tabs) {
  tab.addEventListener("click", () => showTab(tab));
  tab.addEventListener("keydown", ({ key }) => {
    const shown = tabs.filter((other) => other.offsetParent);
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    const next = step && shown.at((shown.indexOf(tab) + step) % shown.length);
    if (next) (showTab(next), next.focus());
  });
}
showTab(tabs[0]);
byId("panel").addEventListener("click", () => showPanel(Boolean(byId("side").hidden)));
on("show", () => (showTab(tabs[0]), showPanel(true)));

/** Connects. The token is taken out of the address, so that it is not on the screen, and is kept for this tab's life. */
function start(given = location.hash.slice(1)) {
  history.replaceState(null, "", location.pathname);
  const token = given.trim() || sessionStorage.getItem("token");
  if (!token) return gate.showModal();
  gate.close();
  setText(byId("gate-why"), "");
  sessionStorage.setItem("token", token);
  connect(token);
}
on("refused", ({ reason }) => body.classList.contains("relayed") || (sessionStorage.removeItem("token"), setText(byId("gate-why"), reason), notify(""), gate.showModal(), render()));
gate.addEventListener("submit", () => start(/** @type {HTMLInputElement} */ (byId("gate-token")).value.split("#").at(-1)));
gate.addEventListener("cancel", (event) => event.preventDefault());
body.classList.toggle("framed", window !== top);
// A hub knows the owner by their sign-in, and the token stays on the task's machine.
if (body.classList.contains("relayed")) connect("none");
else (addEventListener("hashchange", () => start()), start());
