/** Solutions for the pages that are a game of chance or of timing. */
/* global gameState, WOB_DONE_GLOBAL */
import { until, wait } from "../page/clock.js";
import { all, argumentsOf, asked, centreOf, isShown, least, one, task, textOf } from "../page/find.js";
import { moveMouse, reachablePoint } from "../page/input.js";
import { click, clickAt, fill, hover, submit } from "../page/steps.js";

const LINES = ["012", "345", "678", "036", "147", "258", "048", "246"].map((line) => [...line].map(Number));

/**
 * The chance that X wins by the best play against an O who moves at random.
 * @param {number[]} board With 1 for X, -1 for O and 0 for an empty square.
 * @param {1 | -1} mover
 * @returns {number}
 */
function chanceOfWinning(board, mover) {
  const line = LINES.find((squares) => squares.every((square) => board[square] === -mover));
  if (line) return mover === -1 ? 1 : 0;
  const chances = board.flatMap((mark, square) => (mark ? [] : chanceOfWinning(board.with(square, mover), -mover)));
  if (chances.length === 0) return 0;
  return mover === 1 ? Math.max(...chances) : chances.reduce((sum, chance) => sum + chance) / chances.length;
}

/** @param {string} text */
const dollarsIn = (text) => Number(/\$(\d+\.\d+)/.exec(text)?.[1]);

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const GAMES = {
  *"button-delay"() {
    const began = Date.now();
    yield click("#subbtn");
    until(() => Date.now() - began >= asked(/wait (\d+)/)[0] * 1000);
    yield click("#subbtn2");
  },

  *"chase-circle"() {
    yield hover("#circ");
    until(() => (moveMouse(centreOf("#circ")), WOB_DONE_GLOBAL));
  },

  // This page has no code that gives a reward, so it can end only by running out of time.
  *"hover-shape"() {
    yield hover("#highlight");
  },

  *"moving-items"() {
    const isWellInside = (circle) => Math.abs(circle.getAttribute("cx") - 80) < 50 && reachablePoint(circle);
    while (all(".item").length > 0) {
      const circle = until(() => WOB_DONE_GLOBAL || all(".item").find(isWellInside));
      if (WOB_DONE_GLOBAL) return;
      yield click(circle);
    }
    until(() => WOB_DONE_GLOBAL);
  },

  *"stock-market"() {
    until(() => dollarsIn(textOf("#stock-price")) <= dollarsIn(task()));
    yield click("#buy");
  },

  *"simon-says"() {
    wait(4000);
    for (const button of argumentsOf("animateButtons")[0]) yield click(`#button-${button}`);
  },

  *"hot-cold"() {
    moveMouse(centreOf("#touch-area"));
    const [x, y] = argumentsOf("displayText");
    yield clickAt("#touch-area", { x, y: y + one("#query").offsetHeight });
  },

  *"generate-number"() {
    const [comparison, bound] = asked(/(less|greater|odd|even)(?: than (\d+))?/);
    const fits = (number) => ({ less: number < bound, greater: number > bound, odd: number % 2 === 1, even: number % 2 === 0 })[comparison];
    do yield click("#generate");
    while (!fits(Number(textOf("#display-number"))));
    yield submit();
  },

  *"guess-number"() {
    for (let lowest = 0, highest = 9; lowest <= highest; ) {
      const guess = Math.floor((lowest + highest) / 2);
      yield fill("#tt", guess);
      yield submit();
      if (isShown(one("#higher"))) lowest = guess + 1;
      else highest = guess - 1;
    }
  },

  // The opponent sometimes plays well, so some seeds end in a draw.
  *"tic-tac-toe"() {
    for (;;) {
      const empty = [...gameState.keys()].filter((square) => gameState[square] === 0);
      yield click(`#ttt-${least(empty, (square) => -chanceOfWinning(gameState.with(square, 1), -1))}`);
    }
  },
};
