/** Finds where a click on an element can land, and stops a click that lands on anything else. */
/* global elementOf, refs, ownName, closedRoots, mayBeMoving, nextFrame, rangeOfWords, frameOrigin */
/* exported aim, aimThrough, locate, scrollPosition, pagePosition, takeClickMissed */

/**
 * @typedef {object} Spot A place in this document.
 * @property {number | null} ref With none, the place is in the whole viewport.
 * @property {number[] | null} at A point, from the element's top left corner.
 * @property {{ text: string, index: number | null } | null} words Words in the element.
 */
/** @typedef {{ x: number, y: number, leaveFrom?: { x: number, y: number } } | { notYet: string, hoverAt?: { x: number, y: number } }} Aim */

/** @type {{ target: Element | null, until: number, isMiss?: boolean } | null} The click that is on its way. */
let expected = null;

/** @param {Event} event */
function stopMissedClick(event) {
  if (!expected || !event.isTrusted || performance.now() > expected.until) return;
  const { clientX, clientY } = /** @type {MouseEvent} */ (event);
  // Hovering may have moved things since the browser chose the event's target, which is all that a closed tree shows of itself.
  const chosen = /** @type {Element} */ (event.composedPath()[0]);
  expected.isMiss ??= !reaches(closedRoots.has(chosen) ? elementAt(clientX, clientY) : chosen, expected.target);
  expected.isMiss ||= event.type === "pointerup" && hasTakenPlace(chosen, expected.target, clientX, clientY);
  if (expected.isMiss) (event.type.startsWith("touch") || event.preventDefault(), event.stopImmediatePropagation());
}

/**
 * Returns whether the target has moved from under a pressed button, and another control has come in its place.
 * @param {Element} hit
 * @param {Element | null} target
 * @param {number} x
 * @param {number} y
 */
function hasTakenPlace(hit, target, x, y) {
  if (!target?.isConnected || reaches(hit, target)) return false;
  const { left, top, right, bottom, width } = target.getBoundingClientRect();
  if (!width || (x >= left && x <= right && y >= top && y <= bottom)) return false;
  for (let node = /** @type {Element | null} */ (hit); node && !node.contains(target); node = node.parentElement) if (refs.has(node)) return true;
  return false;
}

function addClickGuard() {
  for (const type of ["pointerdown", "mousedown", "touchstart", "pointerup", "mouseup", "touchend", "click", "auxclick", "dblclick", "contextmenu"]) {
    addEventListener(type, stopMissedClick, { capture: true, passive: type.startsWith("touch") });
  }
}
// The listener is added before the page's own listeners, and again for each click, since `document.open` removes them all.
addClickGuard();

/** @param {Element | null} target */
function expectClickOn(target) {
  addClickGuard();
  expected = { target, until: performance.now() + 2000 };
}

/** @type {{ x: number, y: number } | undefined} Where the pointer is, if something has come under it since it last moved. */
let restingPointer;
addEventListener("mouseover", ({ clientX, clientY }) => (restingPointer = { x: clientX, y: clientY }), true);
addEventListener("mousemove", () => (restingPointer = undefined), true);

/**
 * Returns the pointer's place if another control has appeared under it. A hand would first move within that control, and a
 * menu may take that first move as a choice of what is there, wherever the move really goes.
 * @param {Element} element
 */
function pointToLeaveFrom(element) {
  const hit = restingPointer && elementAt(restingPointer.x, restingPointer.y);
  return hit && !reaches(hit, element) && isInnerControl(hit, document.documentElement) ? restingPointer : undefined;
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

/** The points of a box that are tried, as parts of its width and height: the middle, the sides, and then a grid. */
const TRIED_POINTS = [[0.5, 0.5], [0.15, 0.5], [0.85, 0.5], [0.5, 0.15], [0.5, 0.85], ...Array.from({ length: 49 }, (_, index) => [((index % 7) + 0.5) / 7, (Math.floor(index / 7) + 0.5) / 7])];

/** How many attempts go for the middle of an element first. */
const STEADY_ATTEMPTS = 5;
/** The tallest thing that counts as one control. */
const WIDGET_PIXELS = 64;

/**
 * Returns what is drawn in place of an input, or over it. A switch hides its checkbox, and a select's placeholder covers its field.
 * @param {Element} element
 */
function widgetAround(element) {
  if (!element.matches("input:is([type=checkbox], [type=radio], [role=combobox], [readonly])")) return undefined;
  const isDrawnInstead = element.matches("[type=checkbox], [type=radio]");
  const around = isDrawnInstead ? [element.parentElement] : [element.parentElement?.parentElement, element.parentElement];
  const holdsOnlyIt = (/** @type {Element} */ box) => box.querySelectorAll("input, button, a, select, textarea").length === 1;
  const { left, top, width, height } = element.getBoundingClientRect();
  // An input that can be hit itself needs no widget.
  if (Math.min(width, height) > 1 && elementAt(left + width / 2, top + height / 2) === element) return undefined;
  return around.find((box) => box && box.getBoundingClientRect().height <= WIDGET_PIXELS && holdsOnlyIt(box) && (!isDrawnInstead || !box.textContent?.trim() || element.hasAttribute("role"))) ?? undefined;
}

/**
 * Returns a point beside an element that cannot be hit yet, since a tab's cross or a field's arrows may show under the pointer.
 * @param {Element} element
 */
function pointNear(element) {
  for (let near = element.parentElement; near && near.getBoundingClientRect().height <= 2 * WIDGET_PIXELS; near = near.parentElement) {
    const { left, top, width, height } = near.getBoundingClientRect();
    const point = { x: left + width / 2, y: top + height / 2 };
    if (reaches(elementAt(point.x, point.y), near)) return point;
  }
  return undefined;
}

/**
 * Returns the element that a spot is in, and a way to get the boxes that make up the spot.
 * @param {Spot} spot
 * @returns {{ element: Element, shown: Element | undefined, boxes: () => DOMRect[] }}
 */
function resolve({ ref, at, words }) {
  const hasRoom = (/** @type {DOMRect} */ box) => box.width > 1 && box.height > 1;
  const outer = ref ? elementOf(ref) : document.documentElement;
  if (words) {
    const range = rangeOfWords(outer, words);
    const { startContainer } = range;
    const element = startContainer.parentElement ?? /** @type {ShadowRoot} */ (startContainer.parentNode).host;
    return { element, shown: element, boxes: () => [...range.getClientRects()].filter(hasRoom) };
  }
  const shows = (/** @type {Element} */ candidate) =>
    candidate.checkVisibility({ visibilityProperty: true }) && (candidate instanceof SVGGeometryElement || [...candidate.getClientRects()].some(hasRoom));
  const widget = widgetAround(outer);
  const shown = !ref || shows(outer) ? outer : [...(/** @type {HTMLInputElement} */ (outer).labels ?? []), ...outer.children, widget ?? []].flat().find(shows);
  const boxes = () => {
    if (!at) return [...(shown?.getClientRects() ?? [])].filter((box) => shown instanceof SVGGeometryElement || hasRoom(box));
    const { left, top, width, height } = ref ? outer.getBoundingClientRect() : new DOMRect(0, 0, innerWidth, innerHeight);
    if (at[0] < 0 || at[1] < 0 || at[0] > width || at[1] > height) throw `${at} is outside ${ref ? `e${ref}` : "the page"}, which is ${Math.round(width)}x${Math.round(height)}`;
    return [new DOMRect(left + at[0], top + at[1], 0, 0)];
  };
  return { element: widget?.contains(shown ?? null) ? widget : outer, shown, boxes };
}

/** @param {DOMRect[]} boxes */
const isOffScreen = (boxes) => boxes.some(({ top, left, bottom, right }) => top < 0 || left < 0 || bottom > innerHeight || right > innerWidth);

/**
 * Scrolls to an element, and further if the spot in it is still off the screen.
 * @param {Element} shown
 * @param {() => DOMRect[]} boxes
 * @param {ScrollLogicalPosition} block
 */
function scrollToSpot(shown, boxes, block) {
  shown.scrollIntoView({ block, inline: "center", behavior: "instant" });
  const [box] = boxes();
  if (box && (box.bottom < 0 || box.top > innerHeight)) scrollBy({ top: box.top - innerHeight / 2, behavior: "instant" });
}

/**
 * Yields the points at which a spot might be hit. A line or a ring is hit only along its stroke.
 * @param {DOMRect[]} boxes
 * @param {Element} shown
 * @returns {Generator<{ x: number, y: number }>}
 */
function* pointsOf(boxes, shown) {
  for (const box of boxes) {
    if (!box.width && !box.height) return yield { x: box.x, y: box.y };
    const left = Math.max(box.left, 0);
    const top = Math.max(box.top, 0);
    const width = Math.min(box.right, innerWidth) - left;
    const height = Math.min(box.bottom, innerHeight) - top;
    for (const [across, down] of TRIED_POINTS) yield { x: Math.floor(left + width * across), y: Math.floor(top + height * down) };
  }
  if (!(shown instanceof SVGGeometryElement)) return;
  for (const part of [0.5, 0.25, 0.75]) {
    const { x, y } = DOMPoint.fromPoint(shown.getPointAtLength(shown.getTotalLength() * part)).matrixTransform(shown.getScreenCTM() ?? undefined);
    yield { x: Math.round(x), y: Math.round(y) };
  }
}

/**
 * Returns whether a click on `hit` would go to a control inside `element`. A button in the middle of a row is not the row.
 * @param {Element | null} hit
 * @param {Element} element
 */
function isInnerControl(hit, element) {
  for (let node = hit; node && node !== element && element.contains(node); node = node.parentElement) if (refs.has(node)) return true;
  return false;
}

/**
 * @param {Spot} spot
 * @param {number} attempt Later attempts scroll the element to other places, since a fixed bar may cover it.
 * @param {boolean} mayMove Whether to accept an element that never comes to rest.
 * @param {boolean} mayBeDisabled
 * @returns {Promise<Aim>}
 */
async function aim(spot, attempt, mayMove, mayBeDisabled) {
  if (attempt) await nextFrame();
  const { element, shown, boxes } = resolve(spot);
  if (!mayBeDisabled && (spot.ref && !spot.words ? elementOf(spot.ref) : element).matches(":disabled, [aria-disabled=true]")) return { notYet: "is disabled" };
  if (!shown) return { notYet: "is not visible", hoverAt: pointNear(element) };

  const place = () => JSON.stringify(boxes());
  const isScrolled = shown !== document.documentElement && (attempt > 0 || isOffScreen(boxes()));
  if (isScrolled) scrollToSpot(shown, boxes, /** @type {const} */ (["center", "end", "start"])[Math.max(attempt - 1, 0) % 3]);
  if (!mayMove && (isScrolled || mayBeMoving())) {
    const before = place();
    await nextFrame();
    // An animation that has only just been started is still at its first step.
    if (before === place() && document.getAnimations().length) await nextFrame();
    if (before !== place()) return { notYet: "is still moving" };
  }

  let obstacle = null;
  let onInnerControl = null;
  // A point that keeps failing may be one at which hovering moves the element.
  const points = [...pointsOf(boxes(), shown)];
  for (const point of attempt > STEADY_ATTEMPTS ? points.splice(attempt % points.length).concat(points) : points) {
    const hit = elementAt(point.x, point.y);
    if (!reaches(hit, element)) obstacle ??= hit;
    else if (isInnerControl(hit, element)) onInnerControl ??= point;
    else return expectClickOn(element), { ...point, leaveFrom: pointToLeaveFrom(element) };
  }
  return onInnerControl ? (expectClickOn(element), onInnerControl) : { ...coveredBy(obstacle), hoverAt: pointNear(element) };
}

/**
 * Returns the middle of a spot, whatever covers it, as the thing that is being dragged there may.
 * @param {Spot} spot
 * @param {boolean} mayScroll
 * @returns {Promise<Aim>}
 */
async function locate(spot, mayScroll) {
  const { shown, boxes } = resolve(spot);
  const middle = () => boxes().slice(0, 1).map(({ left, top, width, height }) => new DOMRect(left + width / 2, top + height / 2, 0, 0));
  if (!shown || !middle().length) return { notYet: "is not visible" };
  if (mayScroll && shown !== document.documentElement && !reaches(elementAt(middle()[0].x, middle()[0].y), shown)) {
    shown.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
    if (isOffScreen(middle())) scrollToSpot(shown, middle, "center");
    await nextFrame();
  }
  return { x: middle()[0].x, y: middle()[0].y };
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
  const [left, top] = frameOrigin(ref);
  const x = box.left + ((left - box.left + point.x) * box.width) / frame.offsetWidth;
  const y = box.top + ((top - box.top + point.y) * box.height) / frame.offsetHeight;
  const hit = elementAt(x, y);
  return hit === frame ? (expectClickOn(null), { x, y }) : coveredBy(hit);
}

/**
 * Describes what a wheel over an element, or over the middle of the viewport, scrolls: the nearest box that can scroll.
 * @param {number | null} ref
 */
function scrollPosition(ref) {
  const canScroll = (/** @type {Element} */ box) =>
    (box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth) && /auto|scroll/.test(getComputedStyle(box).overflow);
  let box = ref ? elementOf(ref) : elementAt(innerWidth / 2, innerHeight / 2);
  while (box && box !== document.documentElement && !canScroll(box)) box = box.parentElement ?? /** @type {ShadowRoot} */ (box.parentNode).host;
  const { clientWidth, clientHeight, scrollLeft, scrollTop, scrollWidth, scrollHeight } = box && box !== document.documentElement ? box : (document.scrollingElement ?? document.documentElement);
  return {
    size: [Math.min(clientWidth, innerWidth), Math.min(clientHeight, innerHeight)],
    viewport: [innerWidth, innerHeight],
    offset: [Math.abs(scrollLeft), scrollTop],
    range: [scrollWidth - clientWidth, scrollHeight - clientHeight],
  };
}

/**
 * Returns where an element's corner is in the whole page.
 * @param {number} ref
 */
function pagePosition(ref) {
  const { left, top } = elementOf(ref).getBoundingClientRect();
  return [Math.round(left + scrollX), Math.round(top + scrollY)];
}
