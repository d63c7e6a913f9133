/** Prints the pages that each tool missed, and the counts. */
import { OURS } from "../browser/report.js";
import { line } from "../support/figures.js";

const GOAL = 120;

/** @param {boolean} met */
const verdict = (met) => (met ? "met" : "MISSED");

/**
 * @param {string[]} pages
 * @param {Map<string, Map<string, import("./measure.js").Outcome>>} results By the tool's name, and then the page's.
 * @param {boolean} whole Whether every page ran, without which the goals do not apply.
 */
export function report(pages, results, whole) {
  const solved = [];
  for (const page of pages) {
    const failed = [...results].filter(([, outcomes]) => outcomes.get(page).failure);
    if (failed.length === 0) solved.push(page);
    else console.log(`${page} counts for no tool: with ${failed.map(([name]) => name).join(", ")}, ${failed[0][1].get(page).failure}`);
  }

  const counts = new Map();
  for (const [name, outcomes] of results) {
    const missed = solved.filter((page) => outcomes.get(page).missed);
    counts.set(name, solved.length - missed.length);
    if (missed.length > 0) console.log(`\n${name} has no ref for:`);
    for (const page of missed) console.log(`  ${page.padEnd(28)} ${outcomes.get(page).missed}`);
  }

  console.log();
  for (const [name, count] of counts) {
    const goal = whole && name === OURS ? `, goal ≥ ${GOAL}: ${verdict(count >= GOAL)}` : "";
    line(`miniwob: pages with a ref for every target, ${name}`, `${count}`, "", `of ${pages.length}${goal}`);
  }
  const [best] = [...counts].filter(([name]) => name !== OURS).sort((a, b) => b[1] - a[1]);
  if (!whole || !best || !counts.has(OURS)) return;
  const lead = counts.get(OURS) - best[1];
  line(`miniwob: pages more than the best peer, ${best[0]}`, `${lead}`, "", `goal ≥ 1: ${verdict(lead >= 1)}`);
}
