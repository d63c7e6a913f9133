/** How soon a review of 5,000 changed lines can be used, on a phone's screen and with Chromium's CPU slowed four times. */
/* global document, requestAnimationFrame */
import { join } from "node:path";

import { chromium } from "playwright-core";

import { App } from "../e2e/support/app.js";
import { BUILD, Site } from "../e2e/support/site.js";
import { DESKTOP, PHONE } from "../e2e/support/viewer.js";
import { Cleanups } from "./support/cleanups.js";
import { judge, line, median } from "./support/figures.js";
import { onPath } from "./support/processes.js";

const RELEASE = join(BUILD, "../release");
const FILES = 50;
const ROUNDS = 9;
/** Each file has 250 lines, in which ten runs of five are changed. That is 2,500 removed lines and 2,500 added. */
const SOURCE = Array.from({ length: 250 }, (_, index) => `  const value${index} = parse("field ${index}", { strict: ${index % 25 < 5 ? "true" : "null"} }); // Line ${index}\n`).join("");
const cleanups = new Cleanups();

/**
 * Runs in the page. Taps a line's number as soon as that opens its form, and returns the time at which the form is drawn.
 * @returns {Promise<number>}
 */
async function timeFirstComment() {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  while (!document.querySelector("#diff textarea")) {
    /** @type {HTMLElement | null} */ (document.querySelector(".line > button"))?.click();
    await frame();
  }
  return performance.mark("usable").startTime;
}

/**
 * Runs in the page. Returns the length of its longest frame since the comment's form was drawn.
 * @returns {Promise<number>}
 */
async function longestStall() {
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const observer = new PerformanceObserver(() => {});
  observer.observe({ type: "long-animation-frame", buffered: true });
  const [usable] = performance.getEntriesByName("usable");
  return Math.max(0, ...observer.takeRecords().filter((frame) => frame.startTime > usable.startTime).map((frame) => frame.duration));
}

async function main() {
  const site = await Site.create({ after: (cleanup) => cleanups.defer(cleanup) });
  site.env.PATH = `${RELEASE}:${site.env.PATH}`;
  await site.commit(Object.fromEntries(Array.from({ length: FILES }, (_, index) => [`src/part${index}.js`, SOURCE])));
  await site.tieline("agent", "worker", "add", "scripted", "--", join(RELEASE, "scripted-worker"));
  await site.tieline("agent", "allow", site.repo, "--check", "true");
  const app = new App();
  await app.start(site);
  await app.call("host_request", { text: "@sh sed -i s/true/false/ src/*.js" });
  const { machine, task } = await app.next("completed");

  const browser = await chromium.launch({ executablePath: onPath("chromium"), handleSIGINT: false, handleSIGTERM: false });
  cleanups.defer(() => browser.close());
  for (const [name, device] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
    const page = await browser.newPage(device);
    await page.goto(await site.tieline("open"));
    await page.getByRole("heading", { name: "Needs you" }).waitFor();
    const { origin } = new URL(page.url());
    await (await page.context().newCDPSession(page)).send("Emulation.setCPUThrottlingRate", { rate: 4 });
    const times = [];
    const stalls = [];
    for (let round = 0; round < ROUNDS; round++) {
      await page.goto(origin);
      await page.goto(`${origin}/tasks/${machine}/${task}/review`, { waitUntil: "commit" });
      times.push(await page.evaluate(timeFirstComment));
      await page.locator("#file-9").waitFor();
      stalls.push(await page.evaluate(longestStall));
    }
    judge(`a review to its first comment's form, ${name}: p50, in ms`, median(times), 1000);
    line("  the first load alone", times[0].toFixed(0), "ms", "");
    line("  the longest stall after that, as the next 1,500 rows arrive, p50", median(stalls).toFixed(0), "ms", "");
    await page.close();
  }
}

await main().finally(() => cleanups.run());
