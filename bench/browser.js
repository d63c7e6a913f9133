/**
 * Runs the same tasks on the computer's browser tool, on three peers and over raw DevTools, each with a warm, headed Chromium of its own.
 * Time is a whole task's, and bytes are all the text that the agent receives. Running JavaScript counts for no tool.
 *
 * BENCH_TOOLS and BENCH_TASKS narrow a run to some names, with commas between them. BENCH_ROUNDS sets the number of timed
 * rounds, and BENCH_TRACE=1 prints the start of every answer.
 */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Cleanups } from "./support/cleanups.js";
import { FLOOR, OURS, report } from "./browser/report.js";
import { Site } from "./browser/site.js";
import { TASKS } from "./browser/tasks.js";

const cleanups = new Cleanups();
/** What the turn in progress has received. */
let bytes = 0;
/** When the turn in progress began. */
let began = 0;

/**
 * @param {string} variable
 * @param {string[]} known
 */
function chosen(variable, known) {
  const named = process.env[variable]?.split(/[, ]+/).filter(Boolean) ?? [];
  assert.ok(named.every((name) => known.includes(name)), `${variable} takes: ${known.join(", ")}`);
  return known.filter((name) => named.length === 0 || named.includes(name));
}

/** @param {string} text */
function received(text) {
  const size = Buffer.byteLength(text);
  bytes += size;
  if (process.env.BENCH_TRACE) console.error(`--- ${size} bytes at ${(performance.now() - began).toFixed(0)} ms\n${text.slice(0, 300)}`);
  return text;
}

/**
 * @param {string} name
 * @returns {Promise<import("./browser/tool.js").Tool>}
 */
async function start(name) {
  const folder = await mkdtemp(join(tmpdir(), "tieline-bench-"));
  cleanups.defer(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  return (await import(`./browser/tools/${name}.js`)).start({ cleanups, folder, received });
}

/**
 * @param {import("./browser/tasks.js").Task} task
 * @param {import("./browser/tool.js").Tool} tool
 * @param {Site} site
 */
async function turn(task, tool, site) {
  site.reset();
  bytes = 0;
  began = performance.now();
  const check = await task(tool, site);
  const sample = { ms: performance.now() - began, bytes };
  check();
  // Leaving the page and pausing keep one turn's aftermath out of the next one's time.
  await tool.open(`${site.url}/blank`);
  await sleep(450);
  return sample;
}

async function main() {
  const names = chosen("BENCH_TOOLS", [OURS, "playwright", "agent-browser", "chrome-devtools", FLOOR]);
  const tasks = chosen("BENCH_TASKS", Object.keys(TASKS));
  assert.match(process.env.BENCH_ROUNDS ?? "", /^([1-9]\d*)?$/, "BENCH_ROUNDS takes a whole number above 0");

  const site = await Site.start(cleanups);
  console.log(execFileSync("chromium", ["--version"], { encoding: "utf8", stdio: "pipe" }).trim());
  const tools = new Map();
  for (const name of names) {
    const tool = await start(name);
    await tool.open(`${site.url}/blank`);
    tools.set(name, tool);
    console.log(`${name}: ${tool.version}`);
  }

  for (const task of tasks) {
    const { run, rounds, goal } = TASKS[task];
    const samples = new Map(names.map((name) => [name, []]));
    // Round 0 is the warm-up.
    for (let round = 0; round <= Number(process.env.BENCH_ROUNDS || rounds); round++) {
      // Each round starts with another tool, so that none always has the same place.
      for (const name of names.map((_, index) => names[(index + round) % names.length])) {
        const sample = await turn(run, tools.get(name), site).catch((cause) => {
          throw new Error(`${name} failed the ${task} task`, { cause });
        });
        if (round > 0) samples.get(name).push(sample);
      }
    }
    report(task, goal, samples);
  }
}

await main().finally(() => cleanups.run());
