/** Where the screen lies in the page: fitted, or zoomed and moved. */
import { byId } from "./dom.js";
import { on } from "./connection.js";

const stage = byId("stage");
const glass = byId("glass");
const MAX_ZOOM = 3;
const MARGIN = 6;
/** How much of the screen shows below a field that is typed in. */
const CLEARANCE = 40;
let width = 1920;
let height = 1080;
/** The page's pixels for one of the screen's, if it is zoomed, and where its corner is. */
let zoom = 0;
let left = 0;
let top = 0;
/** @type {{ x: number, y: number } | undefined} The screen's pixel that was last clicked, where any typing probably goes. */
let clicked;

const fitted = () => Math.min((stage.clientWidth - 2 * MARGIN) / width, (stage.clientHeight - 2 * MARGIN) / height, 1);
const scale = () => Math.max(zoom, fitted());

function place() {
  const hold = (/** @type {number} */ offset, /** @type {number} */ spare) => (spare >= 0 ? spare / 2 : Math.min(0, Math.max(offset, spare)));
  left = hold(left, stage.clientWidth - width * scale());
  top = hold(top, stage.clientHeight - height * scale());
  Object.assign(glass.style, { width: `${width * scale()}px`, height: `${height * scale()}px`, translate: `${Math.round(left)}px ${Math.round(top)}px` });
  byId("fit").hidden = zoom <= fitted();
}

/**
 * Returns the screen's pixel under a point of the page.
 * @param {{ clientX: number, clientY: number }} point
 */
export function pixelAt({ clientX, clientY }) {
  const box = glass.getBoundingClientRect();
  return { x: Math.floor((clientX - box.left) / scale()), y: Math.floor((clientY - box.top) / scale()) };
}

/**
 * @param {number} across
 * @param {number} down
 */
export function pan(across, down) {
  left += across;
  top += down;
  place();
}

/**
 * Zooms about a point of the page, which stays where it is.
 * @param {number} factor
 * @param {{ clientX: number, clientY: number }} point
 */
export function zoomBy(factor, { clientX, clientY }) {
  const box = stage.getBoundingClientRect();
  const before = scale();
  zoom = before * factor > fitted() ? Math.min(before * factor, MAX_ZOOM) : 0;
  const growth = scale() / before - 1;
  pan(-(clientX - box.left - left) * growth, -(clientY - box.top - top) * growth);
}

byId("fit").addEventListener("click", () => ((zoom = 0), place()));
on("screen", (size) => (({ width, height } = size), place()));

/** @param {{ x: number, y: number }} pixel */
export function keepInView(pixel) {
  clicked = pixel;
}

// A phone's keyboard takes the lower half of the stage, and the field that is typed in has to stay above it.
new ResizeObserver(() => {
  const isCovered = clicked && top + clicked.y * scale() > stage.clientHeight - CLEARANCE;
  if (clicked && isCovered && document.body.classList.contains("typing")) top = stage.clientHeight / 2 - clicked.y * scale();
  place();
}).observe(stage);

// On iOS the keyboard covers the page, and only the visual viewport shrinks.
visualViewport?.addEventListener("resize", () => {
  const isCovered = visualViewport?.scale === 1 && visualViewport.height < innerHeight - 1;
  document.body.style.height = isCovered ? `${visualViewport?.height}px` : "";
  if (isCovered) scrollTo(0, 0);
});
