/** The computer's own `browser` tool, from the release build. */
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { connect } from "../../browser/mcp.js";
import { startComputer } from "../../support/computer.js";

/** The page's own text is in JSON quotes, and may look like a ref. */
const QUOTED = /"(?:[^"\\]|\\.)*"/g;

/**
 * @param {import("../../browser/tool.js").Place} place
 * @returns {Promise<import("../measure.js").Reader>}
 */
export async function start(place) {
  const { mcp, token } = await startComputer(place.cleanups, place.folder);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  const call = await connect(place, new StreamableHTTPClientTransport(new URL(mcp), { requestInit }));
  return {
    version: "this build",
    open: (url) => call("browser", { action: "navigate", url }),
    evaluate: (js) => call("browser", { action: "eval", js }),
    snapshot: () => call("browser", { action: "text" }),
    refs: (snapshot) => [...snapshot.replace(QUOTED, "").matchAll(/\[(e\d+)\]/g)].map(([, ref]) => ref),
    identify: ([ref]) => call("browser", { action: "eval", ref, js: `(element) => reference.identify("${ref}", element)` }),
    keepsRefs: true,
  };
}
