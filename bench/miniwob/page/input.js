/** A mouse and a keyboard made of events in the page, which work alike in every tool's browser. */
/* global document, FocusEvent, InputEvent, KeyboardEvent, MouseEvent, window */
import { wait } from "./clock.js";

/** @typedef {import("./find.js").Point} Point */

/** @type {Record<string, number>} */
const KEY_CODES = { ArrowLeft: 37, ArrowRight: 39, Enter: 13 };

/** @type {Point} */
let position = { x: 0, y: 0 };
let buttons = 0;
/** @type {Element[]} What the mouse is over, from the innermost element outwards. */
let hovered = [];

/** @param {Point} point */
const elementAt = ({ x, y }) => document.elementFromPoint(x, y) ?? document.documentElement;

/**
 * @param {Element} element
 * @param {string} type
 * @param {MouseEventInit} [more]
 */
function sendMouse(element, type, more) {
  const init = { bubbles: true, cancelable: true, view: window, clientX: position.x, clientY: position.y, buttons, ...more };
  return element.dispatchEvent(new MouseEvent(type, init));
}

/**
 * The point nearest to an element's centre at which the mouse would meet it, if there is one.
 * @param {Element} element
 * @returns {Point | undefined}
 */
export function reachablePoint(element) {
  const shares = [0.5, 0.35, 0.65, 0.2, 0.8, 0.05, 0.95];
  const { x, y, width, height } = element.getBoundingClientRect();
  const points = shares.flatMap((down) => shares.map((across) => ({ x: Math.round(x + width * across), y: Math.round(y + height * down) })));
  return points.find((point) => element.contains(elementAt(point)));
}

/** @param {Point} point */
export function moveMouse(point) {
  position = { x: Math.round(point.x), y: Math.round(point.y) };
  const before = hovered;
  hovered = [];
  for (let element = elementAt(position); element; element = element.parentElement) hovered.push(element);
  if (before[0] !== hovered[0]) {
    if (before[0]) sendMouse(before[0], "mouseout", { relatedTarget: hovered[0] });
    for (const left of before.filter((element) => !hovered.includes(element))) sendMouse(left, "mouseleave", { bubbles: false });
    sendMouse(hovered[0], "mouseover", { relatedTarget: before[0] });
    for (const entered of hovered.filter((element) => !before.includes(element))) sendMouse(entered, "mouseenter", { bubbles: false });
  }
  sendMouse(hovered[0], "mousemove");
}

/** @param {HTMLElement} element */
export function focus(element) {
  if (element === document.activeElement) return;
  element.focus({ preventScroll: true });
  // A window that lacks the focus sends no such events, and without a window manager it may lack it.
  if (document.hasFocus()) return;
  element.dispatchEvent(new FocusEvent("focus"));
  element.dispatchEvent(new FocusEvent("focusin", { bubbles: true }));
}

export function pressMouse() {
  buttons = 1;
  const element = elementAt(position);
  const focusable = element.closest("input, textarea, select, button, a[href], [tabindex], [contenteditable]");
  if (sendMouse(element, "mousedown") && focusable) focus(focusable);
}

export function releaseMouse() {
  buttons = 0;
  sendMouse(elementAt(position), "mouseup");
}

/** @param {Point} point */
export function clickMouse(point) {
  moveMouse(point);
  const element = elementAt(position);
  pressMouse();
  releaseMouse();
  sendMouse(element, "click");
}

/** @param {Point[]} path */
export function dragMouse([start, ...rest]) {
  const movesPerLeg = Math.ceil(20 / rest.length);
  moveMouse(start);
  wait(50);
  pressMouse();
  for (const end of rest) {
    const { x, y } = position;
    for (let move = 1; move <= movesPerLeg; move++) {
      moveMouse({ x: x + ((end.x - x) * move) / movesPerLeg, y: y + ((end.y - y) * move) / movesPerLeg });
      wait();
    }
  }
  releaseMouse();
}

/**
 * Sends a key to the focused element.
 * @param {string} key A character, or one of the named keys.
 */
export function pressKey(key) {
  const init = { bubbles: true, cancelable: true, key, keyCode: KEY_CODES[key] ?? 0 };
  for (const type of ["keydown", "keyup"]) document.activeElement.dispatchEvent(new KeyboardEvent(type, init));
}

/**
 * @param {HTMLInputElement | HTMLTextAreaElement} field
 * @param {string} value
 */
export function setValue(field, value) {
  if (field.disabled || field.readOnly) throw new Error(`${field.outerHTML} takes no text`);
  field.value = value;
  field.dispatchEvent(new InputEvent("input", { bubbles: true }));
}
