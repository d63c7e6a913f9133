/** chrome-devtools-mcp. */
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { connect } from "../mcp.js";
import { CHROMIUM_ARGS, environment, installed } from "../peers.js";
import { onPath } from "../../support/processes.js";

/**
 * @param {import("../tool.js").Place} place
 * @returns {Promise<import("../tool.js").Tool>}
 */
export async function start(place) {
  const { program, version } = installed("chrome-devtools-mcp");
  const args = [
    program,
    `--executablePath=${onPath("chromium")}`,
    ...CHROMIUM_ARGS.map((arg) => `--chromeArg=${arg}`),
    "--isolated",
    "--no-page-id-routing",
    "--no-usage-statistics",
    "--no-performance-crux",
  ];
  const env = { ...(await environment(place)), CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS: "1" };
  // It prints notices at every start, which would get in among the figures.
  const transport = new StdioClientTransport({ command: process.execPath, args, env, cwd: place.folder, stderr: "ignore" });
  const call = await connect(place, transport);
  /** @param {string} url */
  const open = (url) => call("navigate_page", { url });
  const snapshot = () => call("take_snapshot");
  /** @param {string} url */
  const readAll = (url) => open(url).then(snapshot);
  return {
    version,
    open,
    controls: snapshot,
    text: snapshot,
    wait: (text) => call("wait_for", { text: [text] }),
    fill: (uid, value) => call("fill", { uid, value }),
    click: (uid) => call("click", { uid, includeSnapshot: true }),
    check: (uid) => call("click", { uid }),
    readAll,
    // It has no way to search or to narrow a snapshot.
    findRow: readAll,
    ref: (role, name) => new RegExp(`uid=(\\w+) ${role} "${name}"`),
  };
}
