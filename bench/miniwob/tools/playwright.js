/** Playwright MCP. Its snapshot has no option that adds refs. */
import { launch } from "../../browser/tools/playwright.js";

/**
 * @param {import("../../browser/tool.js").Place} place
 * @returns {Promise<import("../measure.js").Reader>}
 */
export async function start(place) {
  const { call, version } = await launch(place);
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
