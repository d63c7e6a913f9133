/** The rule, the same for every tool, for whether a ref stands for a step's target. */

/** How far each edge of a wrapper may be from its content's, in pixels. This allows for a border and a little padding. */
const SLACK = 4;

/**
 * @param {Element} outer
 * @param {Element} inner
 */
function wrapsClosely(outer, inner) {
  const [outerBox, innerBox] = [outer.getBoundingClientRect(), inner.getBoundingClientRect()];
  return outer.contains(inner) && ["left", "top", "right", "bottom"].every((edge) => Math.abs(outerBox[edge] - innerBox[edge]) <= SLACK);
}

/**
 * @param {Element} referred The element behind a ref.
 * @param {import("./steps.js").Target} target
 */
export function standsFor(referred, { elements, surface }) {
  return elements.some(
    (element) =>
      referred === element ||
      (!surface && element.contains(referred)) ||
      wrapsClosely(referred, element) ||
      element.control === referred ||
      referred.control === element ||
      (element.matches("option") && element.closest("select") === referred),
  );
}
