/** agent-browser, by its native program. */
/* global document, reference */
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { setUp } from "../../browser/tools/agent-browser.js";

/** Runs in the page. The tool cannot pass a ref's element to a script, but it can read an attribute of that element. */
function numberElements() {
  document.querySelectorAll("*").forEach((element, index) => element.setAttribute("data-number", `${index}`));
}

/**
 * Runs in the page. A ref with no number is for a part that the browser draws, such as a date field's month, and so it
 * stands for the element at that place.
 * @param {{ ref: string, number?: string, box?: { x: number, y: number, width: number, height: number } }[]} findings
 */
function identifyAll(findings) {
  const replies = findings.map(({ ref, number, box }) => {
    if (number) return reference.identify(ref, document.querySelector(`[data-number="${number}"]`));
    return reference.identify(ref, box ? document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) : null);
  });
  return replies.at(-1);
}

/**
 * @param {import("../../browser/tool.js").Place} place
 * @returns {Promise<import("../measure.js").Reader>}
 */
export async function start(place) {
  const { program, env, version } = await setUp(place);
  /** @param {string[]} args */
  const run = async (...args) => (await promisify(execFile)(program, args, { env, cwd: place.folder, maxBuffer: Infinity })).stdout;
  place.cleanups.defer(() => run("close"));

  /**
   * Returns each command's result. The program fails if any command does, but still prints the results of the others.
   * @param {string[]} commands
   */
  async function batch(commands) {
    if (commands.length === 0) return [];
    const printed = await run("batch", "--json", ...commands).catch((error) => error.stdout || Promise.reject(error));
    return JSON.parse(printed).map(({ result }) => result);
  }

  return {
    version,
    open: (url) => run("open", url),
    evaluate: (expression) => run("eval", expression),
    // Each of its options only filters this snapshot, or adds addresses to it.
    snapshot: () => run("snapshot"),
    refs: (snapshot) => [...snapshot.matchAll(/[[ ]ref=(\w+)[\],]/g)].map(([, ref]) => ref),
    async identify(refs) {
      await run("eval", `(${numberElements})()`);
      const attributes = await batch(refs.map((ref) => `get attr @${ref} data-number`));
      const findings = refs.map((ref, index) => ({ ref, number: attributes[index]?.value }));
      const unnumbered = findings.filter(({ number }) => !number);
      const boxes = await batch(unnumbered.map(({ ref }) => `get box @${ref}`));
      unnumbered.forEach((finding, index) => (finding.box = boxes[index]));
      return run("eval", `(${identifyAll})(${JSON.stringify(findings)})`);
    },
    keepsRefs: false,
  };
}
