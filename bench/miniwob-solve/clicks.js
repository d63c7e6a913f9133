/** Solvers for the pages that ask for a click on the right thing. */
import { least } from "./page.js";

/** @typedef {import("./page.js").Page} Page */

const ROWS = ["012", "345", "678", "036", "147", "258", "048", "246"].map((row) => [...row].map(Number));

/**
 * The chance that X wins by the best play against an O who, half of the time, completes or blocks a row if it can, and
 * otherwise moves at random.
 * @param {number[]} board With 1 for X, -1 for O and 0 for an empty square.
 * @param {1 | -1} mover
 * @returns {number}
 */
function chanceOfWinning(board, mover) {
  const hasRow = (squares, mark) => ROWS.some((row) => row.every((square) => squares[square] === mark));
  if (hasRow(board, -mover)) return mover === -1 ? 1 : 0;
  const empty = [...board.keys()].filter((square) => board[square] === 0);
  if (empty.length === 0) return 0;
  const chances = empty.map((square) => chanceOfWinning(board.with(square, mover), -mover));
  if (mover === 1) return Math.max(...chances);
  const mean = chances.reduce((sum, chance) => sum + chance) / chances.length;
  const urgent = [-1, 1].map((mark) => empty.findIndex((square) => hasRow(board.with(square, mark), mark))).find((index) => index >= 0);
  return (mean + (chances[urgent] ?? mean)) / 2;
}

/**
 * The shapes in the drawing that fit every word of a description, such as "small red triangle".
 * @param {Page} page
 * @param {string} description
 */
function describedShapes(page, description) {
  return page.all("clickable").filter(({ name, size, states }) => {
    const words = name.replace(/rect$/, "rectangle").replace(/polygon$/, "triangle").split(" ");
    const character = words.find((word) => word.length === 1);
    const kind = character ? (/\d/.test(character) ? "digit" : "letter") : "shape";
    const traits = [...words, ...states.split(" "), "item", kind, size[1] > 15 ? "large" : "small"];
    return description.split(" ").every((word) => traits.includes(word));
  });
}

/** @type {Record<string, import("./page.js").Solver>} */
export const CLICKS = {
  "click-button": (page) => page.click(page.one("button", page.quoted[0])),
  "click-link": (page) => page.click(page.one("clickable", page.quoted[0])),
  "click-option": (page) => page.submit(page.one("radio", page.asked(/^Select (.*) and click/)[0])),
  "click-shades": (page) => page.submit(...page.all("clickable", new RegExp(`^${page.asked(/shades of (\w+)/)}\\b`))),
  "click-shape": (page) => page.click(describedShapes(page, page.asked(/^Click on an? (.*)/)[0])[0]),
  "count-shape": (page) => page.click(page.one("button", `${describedShapes(page, page.asked(/^How many (.*)s are/)[0]).length}`)),
  "focus-text-2": (page) => page.click(page.all("textbox")[page.places[0]]),
  "grid-coordinate": (page) => page.click(page.all("clickable").find(({ name }) => name.startsWith(page.asked(/(\(.*\))/)[0]))),

  async "ascending-numbers"(page) {
    // The first click covers the other numbers with squares, so their places are remembered.
    const drawing = page.one("drawing");
    for (const { at } of page.all("clickable").sort((a, b) => a.name - b.name)) await page.act("click_ref", drawing, { at });
  },

  async "click-checkboxes"(page) {
    const labels = page.asked(/^Select (.*) and click/)[0].split(", ");
    for (const box of page.all("checkbox")) if (labels.includes(box.name)) await page.act("check", box);
    await page.submit();
  },

  async "find-greatest"(page) {
    const numbers = new Map();
    for (const card of page.all("clickable")) {
      await page.click(card);
      numbers.set(card, Number(page.lines.find(({ ref }) => ref === card.ref).name));
    }
    // The last card is still face up, and the others have turned back.
    const cards = [...numbers.keys()];
    const greatest = least(cards, (card) => -numbers.get(card));
    if (greatest !== cards.at(-1)) await page.click(greatest);
    await page.submit();
  },

  async "odd-or-even"(page) {
    await page.submit(...page.all("text", /^-?\d+$/).map((number) => (number.name % 2 ? page.before(number) : page.after(number)[0])));
  },

  async "generate-number"(page) {
    const [comparison, bound] = page.asked(/(less|greater|odd|even)(?: than (\d+))?/);
    const fits = (number) => ({ less: number < bound, greater: number > bound, odd: number % 2 === 1, even: number % 2 === 0 })[comparison];
    do await page.click(page.one("button", "Generate"));
    while (!fits(Number(page.one("text", /^-?\d+$/).name)));
    await page.submit();
  },

  // The opponent's luck can force a draw on some seeds.
  async "tic-tac-toe"(page) {
    const squares = page.all("clickable");
    const markOf = ({ name }) => (/\bx\b/.test(name) ? 1 : /\bo\b/.test(name) ? -1 : 0);
    while (!page.hasEnded) {
      const board = squares.map(({ ref }) => markOf(page.lines.find((line) => line.ref === ref)));
      const chances = board.map((mark, square) => (mark ? -1 : chanceOfWinning(board.with(square, 1), -1)));
      await page.click(squares[chances.indexOf(Math.max(...chances))]);
    }
  },
};
