/** agent-browser, by its native program: the Node.js wrapper would add its own start to every call. */
import { execFile } from "node:child_process";
import { chmod } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";

import { CHROMIUM_ARGS, environment, installed } from "../peers.js";
import { onPath } from "../../support/processes.js";

/** @param {import("../tool.js").Place} place */
export async function setUp(place) {
  const { folder, version } = installed("agent-browser");
  const program = join(folder, `bin/agent-browser-linux-${process.arch}`);
  // The package's install script would do this, but no install scripts are run.
  await chmod(program, 0o755);
  const env = {
    ...(await environment(place)),
    AGENT_BROWSER_EXECUTABLE_PATH: onPath("chromium"),
    AGENT_BROWSER_ARGS: CHROMIUM_ARGS.join("\n"),
    AGENT_BROWSER_HEADED: "1",
    AGENT_BROWSER_NO_VERSION_CHECK: "1",
  };
  return { program, env, version };
}

/**
 * @param {import("../tool.js").Place} place
 * @returns {Promise<import("../tool.js").Tool>}
 */
export async function start(place) {
  const { program, env, version } = await setUp(place);
  /** @param {string[]} args */
  async function run(...args) {
    const { stdout, stderr } = await promisify(execFile)(program, args, { env, cwd: place.folder, maxBuffer: Infinity });
    return place.received(stdout + stderr);
  }
  place.cleanups.defer(() => run("close"));
  /** @param {string} url */
  const open = (url) => run("open", url);
  // This is far smaller and quicker than a snapshot. Its `read` is smaller still, but runs a row's cells together.
  const text = () => run("get", "text", "body");
  return {
    version,
    open,
    controls: () => run("snapshot", "--interactive"),
    text,
    wait: (text) => run("wait", "--text", text).then(() => ""),
    fill: (ref, text) => run("fill", `@${ref}`, text),
    click: (ref) => run("click", `@${ref}`),
    // Its click does not wait for a navigation, and a read in the middle of one fails.
    async submit(ref, wanted) {
      await run("click", `@${ref}`);
      await run("wait", "--text", wanted);
      return text();
    },
    check: (ref) => run("check", `@${ref}`),
    readAll: (url) => open(url).then(text),
    // Its `find text` returns only the one cell, and `read --filter` the whole section, so a selector is its way to a row.
    findRow: (url, text) => open(url).then(() => run("get", "text", `xpath=//tr[contains(., "${text}")]`)),
    ref: (role, name) => new RegExp(`- ${role} "${name}" \\[.*?ref=(\\w+)`),
  };
}
