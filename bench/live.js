/** How soon a worker's text is on an open page, and what a flood of output costs in memory and to other tasks. */
/* global document, MutationObserver */
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import { chromium } from "playwright-core";

import { App } from "../e2e/support/app.js";
import { BUILD, Site } from "../e2e/support/site.js";
import { Cleanups } from "./support/cleanups.js";
import { judge, line, median } from "./support/figures.js";
import { onPath } from "./support/processes.js";

const RELEASE = join(BUILD, "../release");
const WORDS = 300;
const TASKS = 20;
/** 50 MB in lines of 100 bytes, in 50 bursts, so that the flood lasts while the other tasks are timed. */
const FLOOD = "for burst in $(seq 50); do yes $(printf 'compiling_%089d' $burst) | head -c 1000000; sleep 0.4; done";
const cleanups = new Cleanups();

/**
 * The heap and stacks of a process, in MB.
 * @param {number} pid
 */
const ownMemory = async (pid) => Number((await readFile(`/proc/${pid}/status`, "utf8")).match(/RssAnon:\s+(\d+)/)?.[1]) / 1000;

/**
 * Times small tasks, one after another, from the request to the completion.
 * @param {App} app
 * @param {string} name
 */
async function timeTasks(app, name) {
  const times = [];
  for (let index = 0; index < TASKS; index++) {
    const start = performance.now();
    const { task } = await app.call("host_request", { text: `${name} ${index}\n@sh touch file.txt` });
    await app.call("host_updates", { task, cursor: "0", wait: 50, kinds: ["completed"] });
    times.push(performance.now() - start);
  }
  return median(times);
}

/** Runs in the page. Each word is the time at which the worker wrote it, and is timed when it enters the document. */
function timeWords() {
  const delays = new Map();
  Object.assign(globalThis, { delays });
  new MutationObserver(() => {
    for (const [, time] of document.getElementById("transcript")?.textContent?.matchAll(/at(\d{13}) /g) ?? []) {
      if (!delays.has(time)) delays.set(time, Date.now() - Number(time));
    }
  }).observe(document.body, { subtree: true, childList: true, characterData: true });
}

async function main() {
  const site = await Site.create({ after: (cleanup) => cleanups.defer(cleanup) });
  site.env.PATH = `${RELEASE}:${site.env.PATH}`;
  await site.commit({ "README.md": "An app\n" });
  await site.tieline("agent", "worker", "add", "scripted", "--", join(RELEASE, "scripted-worker"));
  await site.tieline("agent", "allow", site.repo, "--env", "SITE", "--writable", site.folder, "--check", "true");
  await site.run("mkfifo", ["go"]);
  const hub = await site.up();
  const app = await new App().connect(hub.mcp, await site.appToken());
  const browser = await chromium.launch({ executablePath: onPath("chromium"), handleSIGINT: false, handleSIGTERM: false });
  cleanups.defer(() => browser.close());
  const page = await browser.newPage();
  await page.goto(await site.tieline("open"));
  await page.getByRole("heading", { name: "Needs you" }).waitFor();

  /** Starts a task that waits until its page is open. */
  const watch = async (/** @type {string} */ step) => {
    const { task, machine } = await app.call("host_request", { text: `@sh cat "$SITE/go"\n${step}` });
    await page.goto(new URL(`/tasks/${machine}/${task}`, page.url()).href);
    await page.evaluate(timeWords);
    await site.run("tee", ["go"]);
    return task;
  };
  const ending = async (/** @type {string} */ task) => {
    while ((await app.call("host_updates", { task, cursor: "0", wait: 50, kinds: ["completed"] })).updates.length === 0);
  };

  await ending(await watch(`@recite for word in $(seq ${WORDS}); do date '+at%s%3N '; sleep 0.03; done; sleep 1`));
  const delays = (await page.evaluate(() => [...globalThis.delays.values()])).toSorted((a, b) => a - b);
  line(`text to an open page: p99 of ${delays.length} words`, String(delays[Math.ceil(delays.length * 0.99) - 1]), "ms", "");
  judge("text to an open page: p50, in ms", median(delays), 50);

  const alone = await timeTasks(app, "Alone");
  const before = await ownMemory(hub.pid);
  let highest = before;
  const sampling = setInterval(async () => (highest = Math.max(highest, await ownMemory(hub.pid))), 20);
  const flooding = await watch(`@stream ${FLOOD}`);
  const beside = await timeTasks(app, "Beside a flood");
  await ending(flooding);
  const highestWith50 = highest;
  const start = performance.now();
  await ending(await watch("@stream yes $(printf 'compiling_%089d' 1) | head -c 500000000"));
  line("a task that prints 500 MB as fast as it can", ((performance.now() - start) / 1000).toFixed(1), "s", "");
  clearInterval(sampling);
  line("heap and stacks before any flood", before.toFixed(1), "MB", "");
  line("the most with 50 MB of output and the tasks beside it", highestWith50.toFixed(1), "MB", "");
  line("the most with 500 MB more", highest.toFixed(1), "MB", "");
  line("a small task alone, p50", alone.toFixed(0), "ms", "");
  line("a small task beside 50 MB of watched output, p50", beside.toFixed(0), "ms", "");
  judge("how many times as long that is", beside / alone, 1.2);
}

await main().finally(() => cleanups.run());
