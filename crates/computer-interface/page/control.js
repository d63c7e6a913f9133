/** Who has control, what the agent asks, and how the line stands: the top bar, the request and their buttons. */
import { backToLive, clockTime, isAgentAtWork } from "./activity.js";
import { on, send } from "./connection.js";
import { byId, notify, setText } from "./dom.js";
import { finishTyping, focusKeys, isDriving } from "./keyboard.js";

/** @typedef {{ driver: "you" | "other" | null, watching: number, ask: string | null, ask_id?: string | null }} People */

/** A button that has just appeared or changed its meaning takes no press for this long, since that press was for something else. */
const SETTLING_MS = 800;
const SIGNED_OUT = 4403;
/** What the status says for each of a hub's close codes. */
const CLOSURES = new Map([[SIGNED_OUT, "signed out"], [4404, "computer stopped"], [4410, "task ended"], [4503, "machine offline"]]);

const { body, title: TITLE } = document;
const control = /** @type {HTMLButtonElement} */ (byId("control"));
const answers = [byId("ask-done"), byId("ask-decline")];
const hasMouse = matchMedia("(pointer: fine)").matches;
/** @type {People | undefined} This is undefined while there is no connection. */
let people;
/** @type {{ code?: number, reason?: string }} Why there is no connection. */
let closure = {};
let isStalled = false;
let hasWindows = true;
let isTaking = false;
/** Whether to take control as soon as the computer is there, as the dashboard's button asks. */
let takesAtOnce = false;
/** @type {string | undefined} The request that showed when this person took control, which giving it back answers. */
let takenFor;
let lastBusy = 0;
/** @type {Map<HTMLElement, number>} */
const settling = new Map();

const requestKey = () => (people?.ask ? `${people.ask_id} ${people.ask}` : undefined);

/**
 * @param {HTMLElement} button
 * @param {number} time
 */
function holdBack(button, time) {
  clearTimeout(settling.get(button));
  button.ariaDisabled = time ? "true" : null;
  settling.set(button, setTimeout(() => (button.ariaDisabled = null), time));
}

/** @returns {[state: string, words: string]} */
function status() {
  if (isStalled) return ["away", "no answer"];
  if (!people) return ["away", byId("gate").hasAttribute("open") ? "not connected" : (CLOSURES.get(closure.code ?? 0) ?? "reconnecting")];
  if (people.driver === "you") return ["person", "you're driving"];
  if (isTaking) return ["person", "stopping the agent"];
  if (people.driver) return ["person", "someone is driving"];
  if (people.ask !== null) return ["person", "waiting for you"];
  return isAgentAtWork() ? ["working", "agent at work"] : ["idle", "idle"];
}

/** Returns what to say over the screen when the screen alone would mislead. */
function curtain() {
  if (isStalled) return "The connection has stalled. This is an old picture.";
  if (!people) return closure.reason ?? "";
  return hasWindows ? "" : `No window is open yet.${body.classList.contains("watcher") ? "" : " Terminal and Browser open one."}`;
}

export function render() {
  const [state, words] = status();
  const isLive = people !== undefined && !isStalled;
  byId("status").dataset.state = state;
  setText(byId("status"), words);
  setText(byId("curtain"), curtain());
  setText(byId("clock"), clockTime().slice(0, 5));
  setText(byId("watching"), [body.classList.contains("watcher") && "view only", people && people.watching > 1 && `${people.watching} watching`].filter(Boolean).join(" · "));
  setText(control, people?.driver === "you" ? "Give it back" : "Take control");
  setText(byId("ask-text"), people?.ask ?? "");
  byId("ask").hidden = !people?.ask;
  for (const button of [control, ...answers]) button.toggleAttribute("disabled", !isLive);
  body.classList.toggle("away", !isLive);
  // What is typed or clicked into a stalled line would arrive later, at a screen that has changed.
  body.classList.toggle("driving", isLive && people?.driver === "you");
  const title = people?.ask ? `● Needs you · ${TITLE}` : TITLE;
  if (document.title !== title) document.title = title;
}

function take() {
  backToLive();
  notify("");
  if (!people || isStalled) return;
  if (!isDriving()) ((takenFor = requestKey()), (isTaking = true));
  send({ type: "take" });
  render();
  // A phone would open its keyboard over the screen.
  if (hasMouse) focusKeys();
  else if (document.activeElement instanceof HTMLButtonElement) document.activeElement.blur();
}

export function takeAtOnce() {
  takesAtOnce = true;
}

/** @param {"done" | "declined" | undefined} outcome */
function giveBack(outcome) {
  finishTyping();
  // The keys' field sends a last message as it loses the focus, which has to come while there is still control.
  control.focus();
  send({ type: "give_back", outcome, request: people?.ask_id });
  if (people?.ask && !outcome) notify("The agent still waits for your answer.");
}

/**
 * @param {HTMLElement} button
 * @param {() => void} action
 */
function onPress(button, action) {
  // If the keys' field lost the focus now, a phone's layout would change, and the button would move from under the finger.
  button.addEventListener("mousedown", (event) => event.preventDefault());
  button.addEventListener("click", () => button.ariaDisabled || action());
}

onPress(control, () => (!isDriving() ? take() : giveBack(takenFor && takenFor === requestKey() ? "done" : undefined)));
onPress(byId("ask-done"), () => giveBack("done"));
onPress(byId("ask-decline"), () => giveBack("declined"));
byId("keyboard").addEventListener("click", () => (take(), focusKeys()));
byId("stage").addEventListener("dblclick", () => isDriving() || notify(body.classList.contains("watcher") ? "This link can only watch." : "Take control first."));
for (const button of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-open]"))) {
  onPress(button, () => (take(), send({ type: "open", app: button.dataset.open })));
}
// A tablet may have a keyboard of its own, which works without the Keyboard button.
addEventListener("keydown", ({ target }) => isDriving() && target === body && focusKeys());
// Whoever has begun to work on the desktop is past any double tap.
for (const type of ["pointerdown", "keydown"]) byId("stage").addEventListener(type, () => isDriving() && holdBack(control, 0));

// Zooming, reading a panel and composing text send the desktop nothing, and are no rest either.
function noteBusy() {
  if (!isDriving() || performance.now() - lastBusy < 1000) return;
  lastBusy = performance.now();
  send({ type: "busy" });
  setText(byId("lapsing"), "");
}
for (const type of ["pointerdown", "pointermove", "wheel", "scroll", "keydown", "input"]) addEventListener(type, noteBusy, { capture: true, passive: true });

/** A page is not told why its socket was refused, so it asks the hub for itself. */
async function checkSignIn() {
  const response = await fetch(location.href, { method: "HEAD", redirect: "manual" }).catch(() => undefined);
  if (people) return;
  closure = response?.status === 401 ? { code: SIGNED_OUT, reason: "You are signed out." } : {};
  render();
}

on("hello", ({ may_drive }) => (body.classList.toggle("watcher", !may_drive), notify("")));
on("people", (/** @type {People} */ now) => {
  const wasDriving = people?.driver === "you";
  const shown = requestKey();
  people = now;
  closure = {};
  isTaking &&= now.driver !== "you";
  if (requestKey() !== shown) for (const button of answers) holdBack(button, SETTLING_MS);
  if (wasDriving !== (now.driver === "you")) (holdBack(control, SETTLING_MS), setText(byId("lapsing"), ""));
  render();
  if (takesAtOnce) ((takesAtOnce = false), take());
  if (!wasDriving || now.driver === "you") return;
  if (now.driver) notify("Someone else took control.");
  // At a desk the field keeps the focus, or else what is typed next would press the page's own buttons.
  if (!hasMouse) byId("keys").blur();
});
on("lapsing", ({ seconds }) => isDriving() && setText(byId("lapsing"), `Control goes back to the agent in ${seconds} seconds. Move or tap to keep it.`));
on("lapsed", () => notify("Control went back to the agent, after ten seconds of rest.", 60_000));
on("windows", ({ has_windows }) => ((hasWindows = has_windows), render()));
on("stalled", (message) => (({ isStalled } = message), render()));
on("activity", render);
on("notice", ({ text }) => ((isTaking = false), notify(text), render()));
on("closed", (/** @type {{ code?: number, reason?: string }} */ why) => {
  if (people?.driver === "you") notify("The connection closed, and with it your control.");
  people = undefined;
  const isUnexplained = body.classList.contains("relayed") && !why.reason;
  if (!isUnexplained || closure.code !== SIGNED_OUT) closure = why;
  if (isUnexplained) checkSignIn();
  isTaking = false;
  setText(byId("lapsing"), "");
  render();
});
setInterval(() => people && render(), 1000);
