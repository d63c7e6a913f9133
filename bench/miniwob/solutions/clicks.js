/** Solutions for the pages that ask for a click on the right thing. */
/* global PATTERNS, shapes, SYNONYMS */
import { all, argumentsOf, asked, bold, least, one, places, quoted, task, textOf, withText } from "../page/find.js";
import { click, submit } from "../page/steps.js";

/** @param {(label: string, word: string) => boolean} matches */
function labelsToTick(matches) {
  const words = asked(/^Select (?:words similar to )?(.*) and click/)[0].split(", ");
  return all("#area label").filter((label) => words.some((word) => matches(textOf(label), word)));
}

/** @param {(Element | string)[]} elements */
function* clickAndSubmit(elements) {
  for (const element of elements) yield click(element);
  yield submit();
}

/** The drawn shapes that fit the task's description. */
function describedShapes() {
  const [grid, problem] = argumentsOf("bindClickEvents");
  return grid.shapes.filter((shape) => shapes.shapeMatchesText(shape, problem.gtdesc ?? problem)).map((shape) => shape.svg_shape.node());
}

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const CLICKS = {
  "click-test click-test-2 click-test-transfer": () => [click("#subbtn")],
  "click-button-sequence": () => [click("#subbtn"), click("#subbtn2")],
  "click-button unicode-test": () => [click(withText("#area button", quoted()[0]))],
  "click-link": () => [click(withText(".alink", quoted()[0]))],
  "click-widget": () => [click(`[data-type="${quoted()[0]}"]`)],
  "focus-text focus-text-2": () => [click(all("#area input")[places()[0] ?? 0])],
  "click-color": () => [click(`#area [data-color="${bold()[0] ?? one("#query-color").style.backgroundColor}"]`)],
  "click-shades": () => clickAndSubmit(all(`[data-color="${asked(/shades of (\w+)/)}"]`)),
  "click-shape": () => [click(describedShapes()[0])],
  "count-shape": () => [click(withText("#count-buttons button", `${describedShapes().length}`))],
  "count-sides": () => [click(`[data-sides="${argumentsOf("bindClickEvents")[0]}"]`)],
  "grid-coordinate": () => [click(`[id="${bold()[0]}"]`)],
  "find-greatest": () => clickAndSubmit([least(all(".card"), (card) => -textOf(card))]),
  "odd-or-even": () => clickAndSubmit(all(".row").map((row) => row.querySelector(textOf(row).match(/\d+/) % 2 ? ".odd" : ".even"))),

  "click-option click-checkboxes click-checkboxes-large click-checkboxes-transfer"() {
    return clickAndSubmit(labelsToTick((label, word) => label === word));
  },

  "click-checkboxes-soft"() {
    return clickAndSubmit(labelsToTick((label, word) => SYNONYMS.some((group) => group.includes(label) && group.includes(word))));
  },

  "number-checkboxes"() {
    const pattern = PATTERNS[quoted()[0]].flat();
    return clickAndSubmit(all("#checkboxes input").filter((_, index) => pattern[index]));
  },

  "identify-shape"() {
    const figure = one("#area_svg > *");
    const kind = { rect: "rectangle", circle: "circle", polygon: "triangle" }[figure.tagName];
    return [click(`[data-type="${kind ?? (/\d/.test(textOf(figure)) ? "digit" : "letter")}"]`)];
  },

  "buy-ticket"() {
    const measure = task().includes("cost") ? "price" : "duration";
    const sign = /cheapest|shortest/.test(task()) ? 1 : -1;
    const flight = least(all(".flight"), (flight) => sign * flight.querySelector(`[data-${measure}]`).dataset[measure]);
    return [click(flight.querySelector("button"))];
  },

  *"ascending-numbers"() {
    // The first click covers the other numbers with squares.
    yield click(withText("svg text", "1"));
    for (const square of all("svg rect")) yield click(square);
  },
};
