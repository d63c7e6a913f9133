/** Keeps the page's live parts current, says when it cannot, and tells the hub what the owner has been shown. */
import { byId, findAll, parsePage } from "./dom.js";
import { patch, track } from "./patch.js";

/** How long a list's buttons rest after it has moved, so that a tap meant for one card cannot land on the next. */
const GUARD_MS = 700;
/** The hub says something at least every 25 seconds. */
const SILENCE_MS = 35_000;
const LOAD_TIMEOUT_MS = 15_000;
/** A page that nobody has touched for this long may be in an empty room, so it does not stand in for a notification. */
const IDLE_MS = 120_000;

/** Sends `before` ahead of each update, with the fresh page as its detail, and `after` once the page is current. */
export const updates = new EventTarget();

/** @type {WebSocket | undefined} */
let socket;
let isSocketLost = false;
let hasLoadFailed = false;
let cursor = Number(document.body.dataset.cursor);

function showConnection() {
  byId("offline").hidden = !isSocketLost && !hasLoadFailed;
}

/** @type {WeakMap<Element, number>} */
const guards = new WeakMap();
/** @param {Element} region */
function guard(region) {
  const rest = (/** @type {boolean} */ isResting) => findAll("button:not([hidden])", region).forEach((it) => it.toggleAttribute("disabled", isResting));
  rest(true);
  clearTimeout(guards.get(region));
  guards.set(region, setTimeout(() => rest(false), GUARD_MS));
}

async function load() {
  const regions = findAll("[data-live]");
  const address = regions.find(({ dataset }) => dataset.live)?.dataset.live ?? location.href;
  const response = await fetch(address, { signal: AbortSignal.timeout(LOAD_TIMEOUT_MS) });
  const page = parsePage(await response.text());
  // The sign-in has ended, or the task is gone, and the page itself says which.
  if (page.querySelector("body.plain") && response.status < 429) return location.reload();
  if (!page.querySelector("body.dashboard")) throw new Error(`the hub answered ${response.status}`);
  updates.dispatchEvent(new CustomEvent("before", { detail: page }));
  document.title = page.title;
  Object.assign(document.body.dataset, page.body.dataset);
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (fresh && patch(region, fresh) && "guard" in region.dataset) guard(region);
  }
  cursor = Number(page.body.dataset.cursor);
  updates.dispatchEvent(new Event("after"));
  reportShown();
}

/** @type {Promise<void> | undefined} */
let loading;
let isStale = false;
let retryTimer = 0;
/** Ends once the page is current, or has failed to load. There is one load at a time, so that an older page never lands on a newer. */
export async function refresh() {
  isStale = true;
  if (document.hidden) return;
  await (loading ??= (async () => {
    while (isStale) {
      isStale = false;
      hasLoadFailed = await load().then(() => false, () => true);
    }
    loading = undefined;
    showConnection();
    clearTimeout(retryTimer);
    if (hasLoadFailed && !isSocketLost) retryTimer = setTimeout(refresh, 3000);
  })());
}

function listen(pause = 250) {
  const opened = (socket = new WebSocket(`${location.origin.replace("http", "ws")}/live`));
  let timer = setTimeout(again, LOAD_TIMEOUT_MS);
  function again() {
    clearTimeout(timer);
    opened.onclose = opened.onmessage = null;
    opened.close();
    isSocketLost = pause >= 1000;
    void refresh();
    setTimeout(() => listen(Math.min(pause * 2, 8000)), pause);
  }
  opened.onclose = again;
  opened.onmessage = () => {
    pause = 250;
    isSocketLost = false;
    clearTimeout(timer);
    timer = setTimeout(again, SILENCE_MS);
    void refresh();
  };
}

let touchedAt = Date.now();
/** @type {Set<string>} */
let reported = new Set();
function reportShown() {
  if (document.hidden || Date.now() - touchedAt > IDLE_MS || socket?.readyState !== WebSocket.OPEN) return;
  const shown = new Set(findAll("[data-shows]").flatMap(({ dataset }) => dataset.shows?.split(" ").filter(Boolean) ?? []));
  const tasks = [...shown].filter((mark) => !reported.has(mark)).map((mark) => mark.split("/").slice(0, 2));
  if (tasks.length > 0) socket.send(JSON.stringify({ tasks, cursor }));
  reported = shown;
}

export function goLive() {
  for (const type of ["pointerdown", "pointermove", "keydown", "wheel"]) addEventListener(type, () => (touchedAt = Date.now()), { passive: true });
  document.addEventListener("visibilitychange", () => ((touchedAt = Date.now()), refresh()));
  for (const type of ["online", "offline"]) addEventListener(type, refresh);
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
  listen();
}

// This runs before any script that imports it has changed the page.
for (const region of findAll("[data-live]")) track(region);
