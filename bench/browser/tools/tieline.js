/** The computer's own `browser` tool, from the release build. */
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { startComputer } from "../../support/computer.js";
import { connect } from "../mcp.js";

/** @param {string} answer */
const cursorOf = (answer) => /go on with text and cursor (\d+)\]\s*$/.exec(answer.slice(-200))?.[1];

/**
 * @param {import("../tool.js").Place} place
 * @returns {Promise<import("../tool.js").Tool>}
 */
export async function start(place) {
  const { mcp, token } = await startComputer(place.cleanups, place.folder);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  const call = await connect(place, new StreamableHTTPClientTransport(new URL(mcp), { requestInit }));
  /**
   * @param {string} action
   * @param {Record<string, unknown>} [args]
   */
  const browser = (action, args) => call("browser", { action, ...args });
  return {
    version: "this build",
    open: (url) => browser("navigate", { url }),
    controls: () => browser("text"),
    text: () => browser("text"),
    wait: (text) => call("wait", { text }).then(() => ""),
    fill: (ref, text) => browser("fill", { ref, text }),
    click: (ref) => browser("click_ref", { ref }),
    check: (ref) => browser("check", { ref }),
    async readAll(url) {
      const parts = [await browser("navigate", { url })];
      for (let cursor; (cursor = cursorOf(parts.at(-1))); ) parts.push(await browser("text", { cursor: Number(cursor) }));
      return parts.join("\n");
    },
    findRow: (url, find) => browser("navigate", { url, find }),
    // A line that starts with a minus names something that has gone.
    ref: (role, name) => new RegExp(`^[+~ ]*${role} "${name}" \\[(\\w+)\\]`, "m"),
  };
}
