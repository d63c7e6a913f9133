/** Finds where a click on an element can land, and stops a click that lands on anything else. */
/* global elementOf, ownName, closedRoots, mayBeMoving, nextFrame */
/* exported aim, aimThrough, takeClickMissed */

/** @typedef {{ x: number, y: number } | { notYet: string }} Aim */

/** @type {{ target: Element | null, until: number, isMiss?: boolean } | null} The click that is on its way. */
let expected = null;

/** @param {Event} event */
function stopMissedClick(event) {
  if (!expected || !event.isTrusted || performance.now() > expected.until) return;
  const { clientX, clientY } = /** @type {MouseEvent} */ (event);
  expected.isMiss ??= !reaches(elementAt(clientX, clientY), expected.target);
  if (expected.isMiss) (event.preventDefault(), event.stopImmediatePropagation());
}

function addClickGuard() {
  for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup", "click", "auxclick", "dblclick", "contextmenu"]) {
    addEventListener(type, stopMissedClick, true);
  }
}
// The listener is added before the page's own listeners, and again for each click, since `document.open` removes them all.
addClickGuard();

/** @param {Element | null} target */
function expectClickOn(target) {
  addClickGuard();
  expected = { target, until: performance.now() + 2000 };
}

/** Returns whether the last click missed, and so was stopped. */
function takeClickMissed() {
  const isMiss = expected?.isMiss === true;
  expected = null;
  return isMiss;
}

/**
 * @param {number} x
 * @param {number} y
 */
function elementAt(x, y) {
  let element = document.elementFromPoint(x, y);
  for (let inner; element && (inner = (element.shadowRoot ?? closedRoots.get(element))?.elementFromPoint(x, y)) && inner !== element; ) element = inner;
  return element;
}

/**
 * Returns whether a click on `hit` counts as a click on `target`: `hit` is inside the target, or inside its label.
 * @param {Element | null} hit
 * @param {Element | null} target
 */
function reaches(hit, target) {
  // Text in a slot counts as its host's, though it is drawn inside the shadow tree.
  if (hit && target?.querySelector("slot") && /** @type {ShadowRoot} */ (target.getRootNode()).host === hit) return true;
  for (let node = hit; node; node = node.assignedSlot ?? node.parentElement ?? /** @type {ShadowRoot} */ (node.parentNode)?.host) {
    if (node === target || (target && node instanceof HTMLLabelElement && node.control === target)) return true;
  }
  return false;
}

/** @param {Element | null} element */
function coveredBy(element) {
  if (!element) return { notYet: "is off the screen" };
  const words = (ownName(element) || /** @type {HTMLElement} */ (element).innerText || "").toWellFormed();
  return { notYet: `is covered by <${element.localName}${element.id ? ` id=${JSON.stringify(element.id)}` : ""}> ${JSON.stringify(words.length < 200 ? words : "…")}` };
}

/**
 * @param {number} ref
 * @param {number} attempt Later attempts scroll the element to other places, since a fixed bar may cover it.
 * @param {boolean} mayMove Whether to accept an element that never comes to rest.
 * @returns {Promise<Aim>}
 */
async function aim(ref, attempt, mayMove) {
  if (attempt) await nextFrame();
  const element = elementOf(ref);
  if (element.matches(":disabled, [aria-disabled=true]")) return { notYet: "is disabled" };
  const hasRoom = (/** @type {DOMRect} */ box) => box.width > 1 && box.height > 1;
  const shows = (/** @type {Element} */ candidate) => candidate.checkVisibility({ visibilityProperty: true }) && [...candidate.getClientRects()].some(hasRoom);
  const shown = shows(element) ? element : [...(/** @type {HTMLInputElement} */ (element).labels ?? []), ...element.children].find(shows);
  if (!shown) return { notYet: "is not visible" };

  const place = () => JSON.stringify(shown.getBoundingClientRect());
  const scroll = () => shown.scrollIntoView({ block: /** @type {const} */ (["center", "end", "start"])[Math.max(attempt - 1, 0) % 3], inline: "center", behavior: "instant" });
  const { top, left, bottom, right } = shown.getBoundingClientRect();
  const isScrolled = attempt > 0 || top < 0 || left < 0 || bottom > innerHeight || right > innerWidth;
  if (isScrolled) scroll();
  if (!mayMove && (isScrolled || mayBeMoving())) {
    const before = place();
    await nextFrame();
    // An animation that has only just been started is still at its first step.
    if (before === place() && document.getAnimations().length) await nextFrame();
    if (before !== place()) return { notYet: "is still moving" };
  }

  let obstacle = null;
  for (const box of [...shown.getClientRects()].filter(hasRoom)) {
    const left = Math.max(box.left, 0);
    const top = Math.max(box.top, 0);
    const width = Math.min(box.right, innerWidth) - left;
    const height = Math.min(box.bottom, innerHeight) - top;
    for (const [across, down] of [[0.5, 0.5], [0.15, 0.5], [0.85, 0.5], [0.5, 0.15], [0.5, 0.85]]) {
      const x = Math.floor(left + width * across);
      const y = Math.floor(top + height * down);
      const hit = elementAt(x, y);
      // A button in the middle of a row is not the row.
      const inner = hit?.closest("a[href], button, input, select");
      if (reaches(hit, element) && !(inner && inner !== element && element.contains(inner) && across === 0.5 && down === 0.5)) return expectClickOn(element), { x, y };
      obstacle ??= hit;
    }
  }
  return coveredBy(obstacle);
}

/**
 * Carries a point from inside a frame out to this document, which must then get none of the click itself.
 * @param {number} ref
 * @param {{ x: number, y: number }} point
 * @returns {Aim}
 */
function aimThrough(ref, point) {
  const frame = elementOf(ref);
  const box = frame.getBoundingClientRect();
  const style = getComputedStyle(frame);
  const x = box.left + ((frame.clientLeft + parseFloat(style.paddingLeft) + point.x) * box.width) / frame.offsetWidth;
  const y = box.top + ((frame.clientTop + parseFloat(style.paddingTop) + point.y) * box.height) / frame.offsetHeight;
  const hit = elementAt(x, y);
  return hit === frame ? (expectClickOn(null), { x, y }) : coveredBy(hit);
}
