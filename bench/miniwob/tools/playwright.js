/** Playwright MCP. Its snapshot has no option that adds refs. */
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { connect } from "../../browser/mcp.js";
import { CHROMIUM_ARGS, environment, installed } from "../../browser/peers.js";
import { onPath } from "../../support/processes.js";

/** These only drop the code, the snapshot and the pause that would follow each of the benchmark's own calls. */
const LEAN = ["--codegen=none", "--snapshot-mode=none", "--timeout-settle=0"];

/**
 * @param {import("../../browser/tool.js").Place} place
 * @returns {Promise<import("../measure.js").Reader>}
 */
export async function start(place) {
  const { program, version } = installed("@playwright/mcp");
  const config = join(place.folder, "config.json");
  await writeFile(config, JSON.stringify({ browser: { launchOptions: { args: CHROMIUM_ARGS } } }));
  const args = [program, "--config", config, "--executable-path", onPath("chromium"), "--no-sandbox", "--isolated", ...LEAN];
  const env = await environment(place);
  const call = await connect(place, new StdioClientTransport({ command: process.execPath, args, env, cwd: place.folder }));
  return {
    version,
    open: (url) => call("browser_navigate", { url }),
    evaluate: (expression) => call("browser_evaluate", { function: `() => ${expression}` }),
    snapshot: () => call("browser_snapshot"),
    refs: (snapshot) => [...snapshot.matchAll(/\[ref=(\w+)\]/g)].map(([, ref]) => ref),
    identify: ([target]) => call("browser_evaluate", { target, function: `(element) => reference.identify("${target}", element)` }),
    keepsRefs: true,
  };
}
