/** Key to pixel through the hub and the host, beside the same viewer connected straight to a computer of the same size. */
import { join } from "node:path";

import { chromium } from "playwright-core";

import { App } from "../e2e/support/app.js";
import { Computer } from "../e2e/support/computer.js";
import { BUILD, Site } from "../e2e/support/site.js";
import { Cleanups } from "./support/cleanups.js";
import { judge, line, median } from "./support/figures.js";
import { aim, instrument, type, XTERM } from "./support/probe.js";
import { onPath } from "./support/processes.js";

const ROUNDS = Number(process.env.BENCH_ROUNDS || 3);
const RELEASE = join(BUILD, "../release");
const cleanups = new Cleanups();

/**
 * @param {import("playwright-core").BrowserContext} context
 * @param {Computer} computer
 * @param {string} link
 */
async function turn(context, computer, link) {
  const xterm = await computer.json("shell", { action: "launch", command: XTERM });
  await computer.call("wait", { text: "Typing" });
  const { bounds } = (await computer.json("windows", { action: "list" }))[0];
  const page = await context.newPage();
  await page.addInitScript(instrument);
  await page.goto(link);
  await page.getByRole("button", { name: "Take control" }).click();
  await aim(page, bounds);
  const times = await type(page);
  await page.close();
  await computer.call("state", { action: "wait_person" });
  await computer.call("shell", { action: "cancel", job_id: xterm.id });
  return times;
}

async function main() {
  const site = await Site.create({ after: (cleanup) => cleanups.defer(cleanup) });
  site.env.PATH = `${RELEASE}:${site.env.PATH}`;
  await site.commit({ "README.md": "An app\n" });
  await site.tieline("agent", "worker", "add", "scripted", "--", join(RELEASE, "scripted-worker"));
  await site.tieline("agent", "allow", site.repo, "--computer", "native");
  const hub = await site.up();
  const app = await new App().connect(hub.mcp, await site.appToken());
  // The worker waits for good, which keeps its computer running.
  await app.call("host_request", { text: "@ask Which?" });
  const { machine } = await app.next("question");
  const direct = await new Computer(site).up("--native", "--screen", "1280x800");
  const relayed = await Computer.throughHub(site, hub.url, { task: "T-001" });

  const browser = await chromium.launch({ executablePath: onPath("chromium"), handleSIGINT: false, handleSIGTERM: false });
  cleanups.defer(() => browser.close());
  const context = await browser.newContext({ viewport: { width: 1920, height: 1200 } });
  const home = await context.newPage();
  await home.goto(await site.tieline("open"));
  await home.getByRole("heading", { name: "Needs you" }).waitFor();
  await home.close();

  const times = { direct: [], relayed: [] };
  for (let round = 0; round < ROUNDS; round++) {
    times.direct.push(...(await turn(context, direct, `${direct.url}/#${direct.token}`)));
    times.relayed.push(...(await turn(context, relayed, `${hub.url}/tasks/${machine}/T-001/desktop/`)));
  }
  for (const [name, own] of Object.entries(times)) line(`key to pixel: ${name}, p50`, median(own).toFixed(1), "ms", "");
  judge("key to pixel: what the relay adds, in ms", median(times.relayed) - median(times.direct), 5);
}

await main().finally(() => cleanups.run());
