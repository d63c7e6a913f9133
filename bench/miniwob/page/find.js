/** How a solution finds its way about a page. */
/* global document, window */

/** @typedef {{ x: number, y: number }} Point In the viewport. */

/** The pages' own functions that are given an answer which the DOM does not hold in a form that is simple to read. */
const WATCHED = ["animateButtons", "bindClickEvents", "displayText"];
/** @type {Map<string, any[]>} */
const lastArguments = new Map();

/** Must run after the page's scripts, and before its episode starts. */
export function watchFunctions() {
  for (const name of WATCHED.filter((name) => name in window)) {
    const original = window[name];
    window[name] = (...args) => (lastArguments.set(name, args), original(...args));
  }
}

/** @param {string} name One of the watched functions. */
export const argumentsOf = (name) => lastArguments.get(name);

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** @param {Element | string} target An element, or a selector for it. */
export function one(target) {
  const element = typeof target === "string" ? document.querySelector(target) : target;
  if (!element) throw new Error(`there is no element for ${target}`);
  return element;
}

/** @param {Element | string} target */
export const textOf = (target) => one(target).textContent.trim();

/**
 * @param {string} selector
 * @param {string} text
 */
export const withText = (selector, text) => all(selector).find((element) => textOf(element) === text);

/** @param {Element} element */
export const isShown = (element) => element.checkVisibility({ visibilityProperty: true });

/** The task, as the page puts it. */
export const task = () => textOf("#query");

/**
 * The groups that a pattern finds in the task.
 * @param {RegExp} pattern
 */
export const asked = (pattern) => pattern.exec(task())?.slice(1) ?? [];

/** The parts of the task that are in quotes. */
export const quoted = () => [...task().matchAll(/"(.*?)"/g)].map(([, text]) => text);

/** The parts of the task that are in bold. */
export const bold = () => all("#query .bold, #query b").map((element) => element.textContent);

/** The places that the task names, such as "2nd", counted from 0. */
export const places = () => [...task().matchAll(/\b(\d+)(?:st|nd|rd|th)\b/g)].map(([, number]) => number - 1);

/**
 * @param {Element | string} target
 * @returns {Point}
 */
export function centreOf(target) {
  const { x, y, width, height } = one(target).getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} measure
 */
export const least = (items, measure) => items.toSorted((a, b) => measure(a) - measure(b))[0];
