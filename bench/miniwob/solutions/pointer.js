/** Solutions for the pages that ask for a drag, a drawing or a click at a point. */
/* global cube */
import { wait } from "../page/clock.js";
import { all, asked, bold, centreOf, least, one, task, textOf, withText } from "../page/find.js";
import { click, clickAt, dragBy, dragTo, draw, submit } from "../page/steps.js";

/** @typedef {import("../page/find.js").Point} Point */

const DIRECTIONS = { left: { x: -20, y: 0 }, right: { x: 20, y: 0 }, up: { x: 0, y: -20 }, down: { x: 0, y: 20 } };
const TAGS = { rectangles: "rect", circles: "circle", triangles: "polygon" };
/** The cube's tilt and turn, in degrees, at which each face is at the front. */
const FACES = { 1: [270], 2: [180, 180], 3: [180, 90], 4: [180, 0], 5: [180, 270], 6: [90] };

/**
 * @param {Point} origin
 * @param {number} angle
 * @param {number} distance
 */
const towards = ({ x, y }, angle, distance) => ({ x: x + Math.cos(angle) * distance, y: y + Math.sin(angle) * distance });

/**
 * @param {Point} from
 * @param {Point} to
 */
const angleOf = (from, to) => Math.atan2(to.y - from.y, to.x - from.x);

/**
 * @param {Point} a
 * @param {Point} b
 */
const midpoint = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });

/** @param {Point} point */
const markPoint = (point) => [clickAt("#area svg", point), submit()];

/**
 * Drops an item a little beyond the centre of the one whose place it is to take, since a list gives way only then.
 * @param {Element} item
 * @param {Element} displaced
 */
function displace(item, displaced) {
  const [from, to] = [centreOf(item), centreOf(displaced)];
  return dragTo(item, displaced, { x: Math.sign(to.x - from.x) * 4, y: Math.sign(to.y - from.y) * 4 });
}

/**
 * The shorter way round between two angles, in degrees.
 * @param {number} from
 * @param {number} to
 */
const degreesBetween = (from, to) => ((((to - from) % 360) + 540) % 360) - 180;

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const POINTER = {
  "circle-center": () => markPoint(centreOf(".black-circle")),
  "find-midpoint": () => markPoint(midpoint(...all(".black-circle").map(centreOf))),
  "drag-box": () => [dragTo("#draggableSmall", "#draggableLarge"), submit()],
  "drag-circle drag-single-shape": () => [dragBy("#area svg > *", DIRECTIONS[asked(/(left|right|up|down)/)]), submit()],

  "bisect-angle"() {
    const vertex = centreOf(".init-blue");
    return markPoint(midpoint(...all(".init-black").map((end) => towards(vertex, angleOf(vertex, centreOf(end)), 40))));
  },

  "right-angle"() {
    const vertex = centreOf("#init-blue");
    const middle = centreOf("#area svg");
    const sides = [1, -1].map((side) => towards(vertex, angleOf(vertex, centreOf("#init-black")) + (side * Math.PI) / 2, 20));
    return markPoint(least(sides, ({ x, y }) => Math.hypot(x - middle.x, y - middle.y)));
  },

  "draw-circle"() {
    const path = Array.from({ length: 25 }, (_, index) => towards(centreOf("#circ"), (index * Math.PI) / 12, 20));
    return [draw("#area svg", path), click("#controls button")];
  },

  "draw-line"() {
    const angle = task().includes("horizontal") ? 0 : Math.PI / 2;
    return [draw("#area svg", [-25, 25].map((distance) => towards(centreOf("#circ"), angle, distance))), click("#controls button")];
  },

  "resize-textarea"() {
    const [dimension, change] = bold();
    const distance = change === "larger" ? 15 : -15;
    const [edge, move] = dimension === "width" ? ["e", { x: distance, y: 0 }] : ["s", { x: 0, y: distance }];
    return [dragBy([".ui-resizable-se", `.ui-resizable-${edge}`], move), submit()];
  },

  *"drag-shapes drag-shapes-2"() {
    const [kind] = asked(/^Drag all (\w+)/);
    const [box, otherBox] = all("[id=shape-container]");
    for (const shape of all("#area_svg > :not([id=shape-container])")) {
      const destination = shape.tagName === TAGS[kind] || shape.getAttribute("fill") === kind ? box : otherBox;
      if (destination) yield dragTo(shape, destination);
    }
    yield submit();
  },

  "drag-items"() {
    const items = all("#sortable li");
    const [name, way] = asked(/^Drag (.+?) (?:to the )?(top|bottom|up|down|\d)/);
    const from = items.indexOf(withText("#sortable li", name));
    return [displace(items[from], items[{ top: 0, bottom: items.length - 1, up: from - 1, down: from + 1 }[way] ?? way - 1])];
  },

  "drag-items-grid"() {
    const items = all("#sortable li");
    const [name, way, row, column = "center"] = asked(/^Drag (.+?) (?:(\w+) by one|to the (\w+)(?: (\w+))?)/);
    const from = items.indexOf(withText("#sortable li", name));
    const place = ["top", "center", "bottom"].indexOf(row) * 3 + ["left", "center", "right"].indexOf(column);
    return [displace(items[from], items[way ? from + { up: -3, down: 3, left: -1, right: 1 }[way] : place])];
  },

  *"drag-sort-numbers"() {
    for (const [place, item] of all("#sortable li").sort((a, b) => textOf(a) - textOf(b)).entries()) {
      const occupant = all("#sortable li")[place];
      if (occupant !== item) yield displace(item, occupant);
    }
    yield submit();
  },

  *"drag-cube"() {
    const [face] = bold();
    const [tilt, turn] = FACES[face];
    while (textOf(".cube-image.active") !== face) {
      const { positionX, positionY } = cube.viewport;
      const [x, y] = [turn === undefined ? 0 : degreesBetween(positionX, turn), degreesBetween(positionY, tilt)];
      // The cube turns against the mouse by about two degrees for each pixel, and spins on after it is let go.
      yield dragBy([one(".cube"), one(".viewport")], { x: -x / 2, y: -y / 2 });
      wait(2000);
    }
    yield submit();
  },
};
