/**
 * Counts the pages of MiniWoB++ that a script can solve through the computer's `browser` tool alone.
 *
 * A solver plays the agent. It sees only what the tool answers, and may not run scripts in the page. A page counts only
 * if its own reward is positive on every seed. Pages that are variants of each other have one solver, and count once.
 *
 * BENCH_PAGES narrows a run to some pages, with commas between them. BENCH_SEEDS chooses other episodes in the same way,
 * and BENCH_TRACE=1 prints every call and its answer.
 */
import assert from "node:assert/strict";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { connect } from "./browser/mcp.js";
import { APPLICATIONS } from "./miniwob-solve/applications.js";
import { CLICKS } from "./miniwob-solve/clicks.js";
import { FORMS } from "./miniwob-solve/forms.js";
import { Page } from "./miniwob-solve/page.js";
import { POINTER } from "./miniwob-solve/pointer.js";
import { WIDGETS } from "./miniwob-solve/widgets.js";
import { startMiniwob, VERSION } from "./miniwob/site.js";
import { Cleanups } from "./support/cleanups.js";
import { startComputer } from "./support/computer.js";
import { line } from "./support/figures.js";

const GOAL = 40;
const SOLVERS = { ...CLICKS, ...FORMS, ...WIDGETS, ...POINTER, ...APPLICATIONS };

const cleanups = new Cleanups();

/**
 * @param {string} variable
 * @param {string[]} otherwise
 */
function listed(variable, otherwise) {
  const named = process.env[variable]?.split(/[, ]+/).filter(Boolean) ?? [];
  return named.length > 0 ? named : otherwise;
}

/** @returns {Promise<import("./miniwob-solve/page.js").Browser>} */
async function startBrowser() {
  const folder = await mkdtemp(join(tmpdir(), "tieline-bench-"));
  cleanups.defer(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  const { mcp, token } = await startComputer(cleanups, folder);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  const call = await connect({ cleanups, received: (text) => text }, new StreamableHTTPClientTransport(new URL(mcp), { requestInit }));
  return async (request) => {
    const answer = await call("browser", request);
    if (process.env.BENCH_TRACE) console.log(`> ${JSON.stringify(request)}\n${answer}`);
    return answer;
  };
}

/**
 * Plays one episode, and returns why it failed, or nothing if it earned a reward.
 * @param {import("./miniwob-solve/page.js").Browser} browser
 * @param {string} url
 * @param {import("./miniwob-solve/page.js").Solver} solver
 * @returns {Promise<string | undefined>}
 */
async function play(browser, url, solver) {
  const page = new Page(browser, await browser({ action: "navigate", url }));
  try {
    await solver(page);
  } catch (error) {
    return `${page.task} ${error.message}`;
  }
  const [done, reward] = JSON.parse(await browser({ action: "eval", js: "[WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL]" }));
  if (!done) return `${page.task} The episode did not end.`;
  return reward > 0 ? undefined : `${page.task} The reward was ${reward}.`;
}

async function main() {
  const known = Object.keys(SOLVERS).sort();
  const pages = listed("BENCH_PAGES", known);
  assert.ok(pages.every((page) => known.includes(page)), `BENCH_PAGES takes: ${known.join(", ")}`);
  const seeds = listed("BENCH_SEEDS", ["1", "2", "3"]);
  const site = await startMiniwob(cleanups);
  const browser = await startBrowser();

  console.log(`MiniWoB++ ${VERSION}, seeds ${seeds.join(", ")}`);
  const began = performance.now();
  let solved = 0;
  for (const page of pages) {
    const failures = [];
    for (const seed of seeds) {
      const failure = await play(browser, site.url(page, seed), SOLVERS[page]);
      if (failure) failures.push(`  seed ${seed}: ${failure}`);
    }
    line(page, `${seeds.length - failures.length}/${seeds.length}`, "", failures.length === 0 ? "solved" : "NOT SOLVED");
    for (const failure of failures) console.log(failure);
    if (failures.length === 0) solved++;
  }
  const verdict = known.every((page) => pages.includes(page)) ? `goal ≥ ${GOAL}: ${solved >= GOAL ? "met" : "MISSED"}` : "";
  line(`pages solved on every seed, of ${pages.length} tried`, `${solved}`, "", verdict);
  line("time for all episodes", ((performance.now() - began) / 1000).toFixed(0), "s", "");
}

await main().finally(() => cleanups.run());
