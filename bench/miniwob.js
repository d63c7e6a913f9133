/**
 * Counts the pages of MiniWoB++ on which a tool gives a ref for everything that the page's solution acts on.
 *
 * A reference solution runs inside each page. Before each of its steps the tool takes a snapshot, and the elements behind
 * the snapshot's refs are compared with the step's own. The page's reward at the end proves that the solution is one.
 *
 * BENCH_TOOLS and BENCH_PAGES narrow a run to some names, with commas between them. BENCH_SEED chooses other episodes, and
 * BENCH_TRACE=1 prints every snapshot and step.
 */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { build } from "esbuild";

import { OURS } from "./browser/report.js";
import { measure } from "./miniwob/measure.js";
import { report } from "./miniwob/report.js";
import { startMiniwob, VERSION } from "./miniwob/site.js";
import { Cleanups } from "./support/cleanups.js";

const cleanups = new Cleanups();

/**
 * @param {string} variable
 * @param {string[]} known
 */
function chosen(variable, known) {
  const named = process.env[variable]?.split(/[, ]+/).filter(Boolean) ?? [];
  assert.ok(named.every((name) => known.includes(name)), `${variable} takes: ${known.join(", ")}`);
  return known.filter((name) => named.length === 0 || named.includes(name));
}

/**
 * Starts a tool, measures every page with it, and stops it, so that only one browser runs at a time.
 * @param {string} name
 * @param {Map<string, string>} urls By the page's name.
 */
async function run(name, urls) {
  const own = new Cleanups();
  cleanups.defer(() => own.run());
  const folder = await mkdtemp(join(tmpdir(), "tieline-bench-"));
  own.defer(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  const began = performance.now();
  const reader = await (await import(`./miniwob/tools/${name}.js`)).start({ cleanups: own, folder, received: (text) => text });
  /** @type {Map<string, import("./miniwob/measure.js").Outcome>} */
  const outcomes = new Map();
  for (const [page, url] of urls) {
    const outcome = await measure(reader, url).catch((cause) => {
      // The other pages still say something, but the run has failed.
      process.exitCode = 1;
      return { missed: `(the tool failed) ${cause.message.split("\n")[0]}` };
    });
    outcomes.set(page, outcome);
  }
  await own.run();
  console.log(`${name}: ${reader.version}, ${((performance.now() - began) / 1000).toFixed(0)} s`);
  return outcomes;
}

async function main() {
  const names = chosen("BENCH_TOOLS", [OURS, "playwright", "agent-browser"]);
  const entryPoints = [join(import.meta.dirname, "miniwob/page/main.js")];
  const site = await startMiniwob(cleanups, (await build({ entryPoints, bundle: true, write: false })).outputFiles[0].text);
  const pages = chosen("BENCH_PAGES", site.pages);
  const urls = new Map(pages.map((page) => [page, site.url(page, process.env.BENCH_SEED || undefined)]));

  console.log(`MiniWoB++ ${VERSION}, ${execFileSync("chromium", ["--version"], { encoding: "utf8", stdio: "pipe" }).trim()}`);
  const results = new Map();
  for (const name of names) results.set(name, await run(name, urls));
  report(pages, results, pages.length === site.pages.length);
}

await main().finally(() => cleanups.run());
