/** Solvers for the pages that ask for a drag, a drawing or a click at a point. */
import { least } from "./page.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./page.js").Point} Point */

const DIRECTIONS = { left: [-20, 0], right: [20, 0], up: [0, -20], down: [0, 20] };
const SHAPE_NAMES = { rectangles: "rect", circles: "circle", triangles: "polygon" };

/**
 * @param {Point} origin
 * @param {number} angle
 * @param {number} distance
 * @returns {Point}
 */
const towards = ([x, y], angle, distance) => [Math.round(x + Math.cos(angle) * distance), Math.round(y + Math.sin(angle) * distance)];

/**
 * @param {Point} from
 * @param {Point} to
 */
const angleOf = (from, to) => Math.atan2(to[1] - from[1], to[0] - from[0]);

/**
 * @param {Point[]} ends
 * @returns {Point}
 */
const midpoint = ([a, b]) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

/**
 * @param {Page} page
 * @param {Point} at
 */
async function markPoint(page, at) {
  await page.act("click_ref", page.one("drawing"), { at });
  await page.submit();
}

/**
 * @param {Page} page
 * @param {Point[]} points
 */
async function draw(page, points) {
  await page.act("drag", page.one("drawing"), { at: points[0], through: points.slice(1, -1), to_at: points.at(-1) });
  await page.submit();
}

/** @type {Record<string, import("./page.js").Solver>} */
export const POINTER = {
  "circle-center": (page) => markPoint(page, page.one("shape").at),
  "find-midpoint": (page) => markPoint(page, midpoint(page.all("shape").map(({ at }) => at))),
  "draw-circle": (page) => draw(page, Array.from({ length: 37 }, (_, step) => towards(page.one("shape").at, (step * Math.PI) / 18, 20))),

  async "draw-line"(page) {
    const angle = page.task.includes("horizontal") ? 0 : Math.PI / 2;
    await draw(page, [-20, 0, 20].map((distance) => towards(page.one("shape").at, angle, distance)));
  },

  async "bisect-angle"(page) {
    const vertex = page.one("shape", /blue/).at;
    await markPoint(page, midpoint(page.all("shape", /black circle/).map(({ at }) => towards(vertex, angleOf(vertex, at), 40))));
  },

  async "right-angle"(page) {
    const vertex = page.one("shape", /blue/).at;
    const [width, height] = page.one("drawing").size;
    const sides = [1, -1].map((side) => towards(vertex, angleOf(vertex, page.one("shape", /black circle/).at) + (side * Math.PI) / 2, 30));
    await markPoint(page, least(sides, ([x, y]) => Math.hypot(x - width / 2, y - height / 2)));
  },

  async "drag-box"(page) {
    await page.act("drag", page.one("draggable", "s"), { to: page.one("draggable", "L").ref });
    await page.submit();
  },

  async "drag-circle"(page) {
    await page.act("drag", page.one("", /circle$/), { by: DIRECTIONS[page.asked(/(left|right|up|down)/)] });
    await page.submit();
  },

  async "drag-shapes"(page) {
    const [kind] = page.asked(/^Drag all (\w+)/);
    const box = page.one("shape", /container/);
    for (const shape of page.all("", new RegExp(`\\b${SHAPE_NAMES[kind] ?? kind}\\b`))) {
      if (shape.ref !== box.ref) await page.act("drag", shape, { to: box.ref });
    }
    await page.submit();
  },

  async "drag-items"(page) {
    const items = page.all("draggable");
    const [name, way] = page.asked(/^Drag (.+?) (?:to the )?(top|bottom|up|down|\d)/);
    const from = items.indexOf(page.one("draggable", name));
    const to = { top: 0, bottom: items.length - 1, up: from - 1, down: from + 1 }[way] ?? way - 1;
    await page.act("drag", items[from], { to: items[to].ref });
  },

  async "drag-sort-numbers"(page) {
    for (const [place, item] of page.all("draggable").sort((a, b) => a.name - b.name).entries()) {
      const occupant = page.all("draggable")[place];
      if (occupant.ref !== item.ref) await page.act("drag", item, { to: occupant.ref });
    }
    await page.submit();
  },

  async "resize-textarea"(page) {
    const distance = page.task.includes("larger") ? 15 : -15;
    await page.act("drag", page.one("draggable", /-se$/), { by: page.task.includes("width") ? [distance, 0] : [0, distance] });
    await page.submit();
  },
};
