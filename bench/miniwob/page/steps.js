/** The steps that solutions are made of. Each names what a person would act on, and can then perform itself. */
/* global document, getSelection, NodeFilter */
import { centreOf, one } from "./find.js";
import { clickMouse, dragMouse, focus, moveMouse, pressKey, pressMouse, reachablePoint, releaseMouse, setValue } from "./input.js";

/** @typedef {import("./find.js").Point} Point */
/** @typedef {Element | string} Named An element, or a selector for it. */

/**
 * @typedef {object} Target Something that needs a ref.
 * @property {Element[]} elements The element, and then any others that would serve a person just as well.
 * @property {boolean} [surface] Whether the step is at a point of the element, so that a ref for a part of it is of no use.
 */

/** @typedef {{ action: string, targets: Target[], perform: () => void }} Step */
/** @typedef {() => Iterable<Step>} Solution A generator sees the page as each step has left it. */

/**
 * Brings a target into view, as a person would before looking for it.
 * @param {Named | Named[]} named
 * @returns {Target}
 */
function targetOf(named) {
  const elements = [named].flat().map(one);
  elements[0].scrollIntoView({ block: "nearest" });
  return { elements };
}

/**
 * Fails if the target is hidden or covered, so that a solution cannot do what a person could not.
 * @param {Target} target
 */
function pointOn({ elements }) {
  const point = elements.map(reachablePoint).find(Boolean);
  if (!point) throw new Error(`the mouse cannot reach ${elements[0].outerHTML.slice(0, 100)}`);
  return point;
}

/**
 * @param {string} action
 * @param {Named | Named[]} named
 * @param {(point: Point, element: Element) => void} perform
 * @returns {Step}
 */
function stepOn(action, named, perform) {
  const target = targetOf(named);
  return { action, targets: [target], perform: () => perform(pointOn(target), target.elements[0]) };
}

/** @param {Named | Named[]} named */
export const click = (named) => stepOn("click", named, clickMouse);

/** @param {Named | Named[]} named */
export const hover = (named) => stepOn("hover", named, moveMouse);

/**
 * @param {Named} field
 * @param {string | number} value
 */
export const fill = (field, value) => stepOn("fill", field, (_, element) => (focus(element), setValue(element, `${value}`)));

/**
 * Clicks, and then sends keys to whatever has the focus.
 * @param {Named | Named[]} named
 * @param {string[]} keys
 */
export const press = (named, ...keys) => stepOn("press keys in", named, (point) => (clickMouse(point), keys.forEach(pressKey)));

/**
 * @param {Named} named
 * @param {"top" | "bottom"} end
 */
export function scroll(named, end) {
  return stepOn("scroll", named, (_, element) => {
    element.scrollTop = end === "top" ? 0 : element.scrollHeight;
    // The browser's own event would come only with the next frame.
    element.dispatchEvent(new Event("scroll"));
  });
}

/**
 * @param {HTMLOptionElement} option
 * @returns {Step}
 */
export function select(option) {
  const perform = () => {
    option.selected = true;
    option.closest("select").dispatchEvent(new Event("change", { bubbles: true }));
  };
  return { action: "select", targets: [targetOf(option)], perform };
}

/**
 * @param {Named} named A field, or an element that holds one text node.
 * @param {number} [start]
 * @param {number} [end]
 */
export function selectText(named, start = 0, end) {
  return stepOn("select text in", named, (point, element) => {
    moveMouse(point);
    pressMouse();
    const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
    if ("select" in element) element.select();
    else getSelection().setBaseAndExtent(text, start, text, end ?? text.length);
    releaseMouse();
  });
}

/**
 * @param {Named} surface
 * @param {Point} point
 * @returns {Step}
 */
export function clickAt(surface, point) {
  return { action: "click a point of", targets: [{ ...targetOf(surface), surface: true }], perform: () => clickMouse(point) };
}

/**
 * @param {Named} surface
 * @param {Point[]} path
 * @returns {Step}
 */
export function draw(surface, path) {
  return { action: "draw on", targets: [{ ...targetOf(surface), surface: true }], perform: () => dragMouse(path) };
}

/**
 * @param {Named | Named[]} named
 * @param {Point} distance
 */
export const dragBy = (named, { x, y }) => stepOn("drag", named, (start) => dragMouse([start, { x: start.x + x, y: start.y + y }]));

/**
 * @param {Named} named
 * @param {Named} destination
 * @param {Point} [offset] From the destination's centre.
 * @returns {Step}
 */
export function dragTo(named, destination, offset = { x: 0, y: 0 }) {
  const targets = [targetOf(named), targetOf(destination)];
  const perform = () => {
    const { x, y } = centreOf(destination);
    dragMouse([pointOn(targets[0]), { x: x + offset.x, y: y + offset.y }]);
  };
  return { action: "drag and drop", targets, perform };
}

/** Clicks the button that most pages end with. */
export const submit = () => click("#subbtn, #submit");
