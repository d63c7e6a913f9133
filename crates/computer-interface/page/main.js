/** The viewer: its token and its panels. */
import "./jobs.js";
import "./pointer.js";
import "./screen.js";

import { connect, on } from "./connection.js";
import { render, takeAtOnce } from "./control.js";
import { byId, notify, setText } from "./dom.js";
import { showFolder } from "./files.js";

const { body } = document;
const gate = /** @type {HTMLDialogElement} */ (byId("gate"));
const isSmall = matchMedia("(max-width: 760px), (max-height: 480px)");
let wasAsked = false;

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
// A phone has no room for a request, the screen and a panel.
on("people", ({ ask }) => {
  if (isSmall.matches && wasAsked !== Boolean(ask)) showPanel(!ask);
  wasAsked = Boolean(ask);
});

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
if (body.classList.contains("relayed")) {
  if (location.hash === "#take") (takeAtOnce(), history.replaceState(null, "", location.pathname));
  connect("none");
} else {
  addEventListener("hashchange", () => start());
  start();
}
