/** Playwright MCP. */
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { connect } from "../mcp.js";
import { CHROMIUM_ARGS, environment, installed } from "../peers.js";
import { onPath } from "../../support/processes.js";

const LEAN = [
  // By default an answer repeats the action as code.
  "--codegen=none",
  // By default an action also writes a snapshot to a file, whether or not the agent will read it.
  "--snapshot-mode=none",
  // By default a click is followed by a pause of 500 ms. The tasks wait for what they need instead.
  "--timeout-settle=0",
];

/** @param {import("../tool.js").Place} place */
export async function launch(place) {
  const { program, version } = installed("@playwright/mcp");
  const config = join(place.folder, "config.json");
  await writeFile(config, JSON.stringify({ browser: { launchOptions: { args: CHROMIUM_ARGS } } }));
  const args = [program, "--config", config, "--executable-path", onPath("chromium"), "--no-sandbox", "--isolated", ...LEAN];
  const env = await environment(place);
  const call = await connect(place, new StdioClientTransport({ command: process.execPath, args, env, cwd: place.folder }));
  return { call, version };
}

/**
 * @param {import("../tool.js").Place} place
 * @returns {Promise<import("../tool.js").Tool>}
 */
export async function start(place) {
  const { call, version } = await launch(place);
  /** @param {string} url */
  const open = (url) => call("browser_navigate", { url });
  const snapshot = () => call("browser_snapshot");
  return {
    version,
    open,
    controls: snapshot,
    text: snapshot,
    wait: (text) => call("browser_wait_for", { text }).then(() => ""),
    fill: (target, text) => call("browser_type", { target, text }),
    click: (target) => call("browser_click", { target }),
    check: (target) => call("browser_click", { target }),
    readAll: (url) => open(url).then(snapshot),
    // Its `browser_find` takes a snapshot of the whole page first, so a snapshot of one selector is quicker.
    findRow: (url, text) => open(url).then(() => call("browser_snapshot", { target: `xpath=//tr[contains(., "${text}")]` })),
    ref: (role, name) => new RegExp(`- ${role} "${name}".*?\\[ref=(\\w+)\\]`),
  };
}
