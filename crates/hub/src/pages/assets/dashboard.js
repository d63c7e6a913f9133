/** Starts what every page of the dashboard has: live updates, drafts, sends, and a few small controls. */
import { goLive, refresh, updates } from "./live.js";
import { closest, findAll, showScriptedControls } from "./dom.js";
import { deleteAllDrafts, restoreDrafts } from "./drafts.js";
import { toast } from "./sends.js";
import "./inbox.js";
import { keepNotificationsCurrent } from "./push.js";
import { followTranscript, handOverToTimeline, isAtEnd } from "./transcript.js";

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

function finishPage() {
  showScriptedControls();
  restoreDrafts();
  showTimes();
}

/** A timeline opens on the card that waits, and otherwise on its newest end. */
function scrollToNewest() {
  if (!document.querySelector("[data-follow]") || document.querySelector(":target")) return;
  const newest = document.querySelector("#needs .question") ?? (document.querySelector("#transcript:not([data-open])") && findAll("#timeline > .card").at(-1));
  scrollTo(0, document.body.scrollHeight);
  if (newest && newest.getBoundingClientRect().top < 0) newest.scrollIntoView();
}

let follows = false;
updates.addEventListener("before", () => (follows = Boolean(document.querySelector("[data-follow]")) && isAtEnd()));
updates.addEventListener("after", () => {
  finishPage();
  handOverToTimeline();
  if (follows) scrollTo(0, document.body.scrollHeight);
});

addEventListener("input", ({ target }) => {
  const form = /** @type {HTMLInputElement} */ (target).form;
  if (!form?.matches("[data-search]")) return;
  history.replaceState(null, "", `?${new URLSearchParams(/** @type {string[][]} */ ([...new FormData(form)]))}`);
  void refresh();
});
addEventListener("submit", (event) => closest(event.target, "#sign-out") && !deleteAllDrafts() && event.preventDefault());
addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (target instanceof HTMLTextAreaElement && key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
});

// A page's own script may add forms, whose drafts would otherwise be taken for stranded.
addEventListener("DOMContentLoaded", () => {
  finishPage();
  scrollToNewest();
});
setInterval(showTimes, 30_000);
toast(sessionStorage.getItem("toast") ?? "");
sessionStorage.removeItem("toast");
goLive();
followTranscript(refresh);
keepNotificationsCurrent();
