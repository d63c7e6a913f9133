/** Draws refs onto a picture of the page. The drawing is done off screen, so the page does not change. */
/* global elementOf, elementAt, reaches, elements, nextFrame */
/* exported boxesOf, frameOrigin, pictureArea, drawRefs */

/** @typedef {[ref: number, left: number, top: number, width: number, height: number]} RefBox */

const LONGEST_SIDE = 1280;
/** An element's picture is enlarged up to this size, so that the labels do not hide what they name. */
const COMFORTABLE_SIDE = 640;
const LABEL_COLOURS = ["#c2185b", "#1565c0", "#2e7d32", "#6a1b9a", "#bf360c"];

/**
 * Returns the boxes of those of `refs` that are in this document, on the screen and not covered.
 * @param {number[]} refs
 * @returns {RefBox[]}
 */
function boxesOf(refs) {
  return refs.flatMap((ref) => {
    const element = elements.get(ref)?.deref();
    if (!element?.isConnected) return [];
    const label = element.checkVisibility() ? null : /** @type {HTMLInputElement} */ (element).labels?.[0];
    const { left, top, width, height } = (label ?? element).getBoundingClientRect();
    const isHit = (/** @type {number} */ part) => reaches(elementAt(left + width * part, top + height * part), element);
    const isOnScreen = top < innerHeight && left < innerWidth && top + height > 0 && left + width > 0;
    return isOnScreen && (element instanceof SVGElement || [0.5, 0.1, 0.9].some(isHit)) ? [/** @type {RefBox} */ ([ref, left, top, width, height])] : [];
  });
}

/**
 * Returns where a frame's own document starts in this one.
 * @param {number} ref
 */
function frameOrigin(ref) {
  const frame = elementOf(ref);
  const { left, top } = frame.getBoundingClientRect();
  const style = getComputedStyle(frame);
  return [left + frame.clientLeft + parseFloat(style.paddingLeft), top + frame.clientTop + parseFloat(style.paddingTop)];
}

/**
 * Scrolls to an element, and returns its box.
 * @param {number} ref
 */
async function pictureArea(ref) {
  const element = elementOf(ref);
  element.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
  await nextFrame();
  const { left, top, width, height } = element.getBoundingClientRect();
  if (width < 1 || height < 1) throw `e${ref} is not visible`;
  return [left, top, width, height];
}

/**
 * @param {string} png The viewport, in base64.
 * @param {RefBox[]} boxes
 * @param {number[] | null} area The part to keep.
 */
async function drawRefs(png, boxes, area) {
  const whole = await createImageBitmap(new Blob([Uint8Array.from(atob(png), (character) => character.charCodeAt(0))]));
  const density = whole.height / (visualViewport && visualViewport.scale !== 1 ? visualViewport.height : innerHeight);
  const [areaLeft, areaTop, areaWidth, areaHeight] = area ?? [0, 0, Infinity, Infinity];
  const left = Math.max(areaLeft, 0);
  const top = Math.max(areaTop, 0);
  const width = Math.min(areaLeft + areaWidth, whole.width / density) - left;
  const height = Math.min(areaTop + areaHeight, whole.height / density) - top;
  const side = Math.max(width, height);
  const scale = Math.min(LONGEST_SIDE / side, Math.max(1, Math.min(Math.floor(COMFORTABLE_SIDE / side), 4)));
  const canvas = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale));
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.imageSmoothingQuality = "high";
  context.drawImage(whole, left * density, top * density, width * density, height * density, 0, 0, canvas.width, canvas.height);
  context.font = "bold 11px sans-serif";
  const drawn = boxes.filter(([, x, y, across, down]) => x < left + width && y < top + height && x + across > left && y + down > top);
  drawn.forEach(([ref, x, y, across, down], index) => {
    context.strokeStyle = context.fillStyle = LABEL_COLOURS[index % LABEL_COLOURS.length];
    context.strokeRect((x - left) * scale, (y - top) * scale, across * scale, down * scale);
    const labelWidth = context.measureText(`e${ref}`).width + 4;
    const labelLeft = Math.max(0, Math.min((x - left) * scale, canvas.width - labelWidth));
    const labelTop = Math.max(0, (y - top) * scale - 11);
    context.fillRect(labelLeft, labelTop, labelWidth, 12);
    context.fillStyle = "white";
    context.fillText(`e${ref}`, labelLeft + 2, labelTop + 10);
  });
  const reader = new FileReader();
  reader.readAsDataURL(await canvas.convertToBlob());
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  return { png: String(reader.result).split(",")[1], width: canvas.width, height: canvas.height, scale, left: left - areaLeft, top: top - areaTop, refs: drawn.map(([ref]) => ref) };
}
