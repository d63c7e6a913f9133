/** A hub with the scripted worker, a chat app, and its owner signed in to the dashboard in Chromium. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import axe from "axe-core";

import { App } from "./app.js";
import { Site } from "./site.js";
import { certify } from "./tls.js";
import { Person } from "./viewer.js";

export const SMALL_PHONE = { viewport: { width: 390, height: 720 }, isMobile: true, hasTouch: true, deviceScaleFactor: 2 };

/** @typedef {{ machine: string, task: string }} TaskName */

/**
 * @param {import("node:test").TestContext} t
 * @param {import("playwright-core").BrowserContextOptions} device
 */
export async function setUp(t, device) {
  const site = await Site.create(t);
  site.env.PATH = `${join(site.folder, "bin")}:${site.env.PATH}`;
  await site.allowScripted();
  const certificate = await certify(site);
  await site.write("tieline/config.toml", 'trusted_hosts = ["localhost"]');
  await site.tieline("agent", "allow", site.repo, "--check", "echo 3 tests passed");
  const hub = await site.up();
  const app = await new App().connect(hub.mcp, await site.appToken());
  t.after(() => app.client.close());
  const person = await Person.open(t, await site.tieline("open"), device);
  const { page } = person;
  page.on("dialog", (dialog) => dialog.accept());
  await person.sees("Needs you");
  const { origin, port } = new URL(page.url());

  /**
   * Hands over work, and waits for its next update, which has to be of this kind.
   * @param {string} text
   * @param {string} kind
   */
  const work = async (text, kind) => (await app.call("host_request", { text }), app.next(kind));
  /**
   * @param {TaskName} name
   * @param {string} text
   */
  const followUp = async ({ task }, text, kind = "completed") => (await app.call("host_followup", { task, text }), app.next(kind));
  /** @param {TaskName} name */
  const open = ({ machine, task }, part = "") => page.goto(`${origin}/tasks/${machine}/${task}${part}`);
  /** @param {TaskName} name Whose worker's messages to return. */
  const workerLog = ({ task }) => readFile(join(site.folder, `${task}.log`), "utf8");
  /** @param {"up" | "serve"} command Starts the hub again at its address, with its machine or without. */
  const startAgain = (command) => site.start("tieline", [command, "--port", port, "--json"]);
  return { site, certificate, hub, app, person, page, origin, work, followUp, open, workerLog, startAgain };
}

/**
 * In light and dark, axe finds no fault, and the page is no wider than the screen.
 * @param {import("playwright-core").Page} page
 */
export async function isSound(page) {
  await page.evaluate(axe.source);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    /** @type {import("axe-core").AxeResults} */
    const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
    assert.deepEqual(violations.map(({ id, nodes }) => `${page.url()} ${colorScheme} ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
  }
  assert.ok(Number(await page.evaluate("document.documentElement.scrollWidth")) <= Number(page.viewportSize()?.width), page.url());
}

/**
 * Waits until something is wholly on the screen, with nothing over its middle.
 * @param {import("playwright-core").Locator} locator
 */
export async function isInView(locator) {
  await locator.page().waitForFunction((/** @type {any} */ element) => {
    const { top, bottom, left, right } = element.getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight && element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  }, await locator.elementHandle());
}

/**
 * A line for the scripted worker, which asks a question that takes several answers.
 * @param {string} message
 * @param {string[]} options
 */
export function askForSeveral(message, options) {
  const requestedSchema = { type: "object", properties: { picked: { type: "array", items: { type: "string", enum: options } } } };
  return `@call elicitation/create ${JSON.stringify({ mode: "form", message, requestedSchema })}`;
}
