/**
 * The mouse and fingers. Two fingers always zoom and move the picture, and so does one while only watching. With control,
 * a tap clicks, a swipe scrolls, and a long press right-clicks, or drags if it moves on.
 */
import { byId } from "./dom.js";
import { finishTyping, focusKeys, isDriving, modifiers } from "./keyboard.js";
import { send } from "./connection.js";
import { keepInView, pan, pixelAt, zoomBy } from "./stage.js";

const stage = byId("stage");
/** How far a finger may slip and still be at rest. */
const TAP_SLOP_PIXELS = 8;
const LONG_PRESS_MS = 450;
/** How far the page's own wheel or a finger goes for one notch of the computer's. */
const WHEEL_NOTCH = 100;
const FINGER_NOTCH = 24;

/** @type {Map<number, PointerEvent>} The last event of each finger or button that is down. */
const fingers = new Map();
/** @type {{ start: PointerEvent, kind: "tap" | "swipe" | "drag" | "pinch" } | undefined} */
let gesture;
const unsent = { across: 0, down: 0 };

/**
 * @param {MouseEvent} event
 * @param {number} buttons
 */
function point(event, buttons) {
  if (buttons && event.type === "pointerdown") (finishTyping(), keepInView(pixelAt(event)));
  send({ type: "pointer", ...pixelAt(event), buttons: buttons & 7, keys: modifiers(event) });
}

/**
 * Takes notches and parts of them, and sends the whole ones.
 * @param {number} across
 * @param {number} down
 */
function scroll(across, down) {
  const whole = (/** @type {number} */ notches) => Math.max(-20, Math.min(Math.trunc(notches), 20));
  const notches = { across: whole((unsent.across += across)), down: whole((unsent.down += down)) };
  unsent.across %= 1;
  unsent.down %= 1;
  if (notches.across || notches.down) send({ type: "wheel", ...notches });
}

/** @param {PointerEvent} event */
const isMouse = (event) => event.pointerType === "mouse" && isDriving();

stage.addEventListener("pointerdown", (event) => {
  stage.setPointerCapture(event.pointerId);
  if (isMouse(event)) return focusKeys(), point(event, event.buttons);
  if (gesture?.kind === "drag") point(event, 0);
  fingers.set(event.pointerId, event);
  gesture = { start: event, kind: fingers.size > 1 ? "pinch" : "tap" };
});

stage.addEventListener("pointermove", (event) => {
  if (isMouse(event)) return point(event, event.buttons);
  const last = fingers.get(event.pointerId);
  if (!last || !gesture) return;
  const across = event.clientX - last.clientX;
  const down = event.clientY - last.clientY;
  const other = [...fingers.values()].find((finger) => finger !== last);
  fingers.set(event.pointerId, event);
  const distance = (/** @type {PointerEvent} */ a, /** @type {PointerEvent} */ b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  // Each finger's own move stretches the picture about the other.
  if (other) return zoomBy(distance(event, other) / Math.max(distance(last, other), 1), other), panBeside(event, last, other);
  if (gesture.kind === "pinch" || !isDriving()) return pan(across, down);
  if (gesture.kind === "tap" && distance(event, gesture.start) > TAP_SLOP_PIXELS) {
    gesture.kind = event.timeStamp - gesture.start.timeStamp > LONG_PRESS_MS ? "drag" : "swipe";
    point(gesture.start, gesture.kind === "drag" ? 1 : 0);
  }
  if (gesture.kind === "drag") point(event, 1);
  if (gesture.kind === "swipe") scroll(-across / FINGER_NOTCH, -down / FINGER_NOTCH);
});

/**
 * Moves the picture by half of what a finger did at right angles to the other, which no stretch accounts for.
 * @param {PointerEvent} now
 * @param {PointerEvent} last
 * @param {PointerEvent} other
 */
function panBeside(now, last, other) {
  const x = last.clientX - other.clientX;
  const y = last.clientY - other.clientY;
  const turn = ((now.clientY - last.clientY) * x - (now.clientX - last.clientX) * y) / Math.max(x * x + y * y, 1) / 2;
  pan(-y * turn, x * turn);
}

/** @param {PointerEvent} event */
function lift(event) {
  const wasDown = fingers.delete(event.pointerId);
  if (isMouse(event) || (wasDown && gesture?.kind === "drag")) point(event, 0);
  else if (wasDown && gesture?.kind === "tap" && event.type === "pointerup" && isDriving()) {
    point(gesture.start, event.timeStamp - gesture.start.timeStamp > LONG_PRESS_MS ? 2 : 1);
    point(gesture.start, 0);
  }
  if (!fingers.size) gesture = undefined;
}
stage.addEventListener("pointerup", lift);
stage.addEventListener("pointercancel", lift);

stage.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_NOTCH / 3;
    // A trackpad's pinch comes as the wheel with Ctrl.
    if (event.ctrlKey) zoomBy(Math.exp((-event.deltaY * unit) / 300), event);
    else if (!isDriving()) pan(-event.deltaX * unit, -event.deltaY * unit);
    else (point(event, event.buttons), scroll((event.deltaX * unit) / WHEEL_NOTCH, (event.deltaY * unit) / WHEEL_NOTCH));
  },
  { passive: false },
);
// Either event would take the focus from the field that gets the keys.
for (const type of ["mousedown", "contextmenu"]) stage.addEventListener(type, (event) => isDriving() && event.preventDefault());
