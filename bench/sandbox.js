/** What the sandbox adds to a command's start and to `npm ci`, beside sandbox-runtime with its own proxy. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import { CERTIFICATE_VARIABLES } from "../e2e/support/agents.js";
import { BUILD, Site } from "../e2e/support/site.js";
import { Cleanups } from "./support/cleanups.js";
import { judge, line, median } from "./support/figures.js";

const START_ROUNDS = 15;
/** A host looks at the machine once for many commands, so the first of a run is not counted. */
const COMMANDS = 10;
const INSTALL_ROUNDS = Number(process.env.BENCH_ROUNDS || 15);
const PEER = join(import.meta.dirname, "node_modules/.bin/srt");
const PACKAGES = { dependencies: { express: "5.2.1" }, devDependencies: { eslint: "9.39.1", mocha: "11.7.5" } };
/** Those that the owner of a machine with several toolchains has. Each is one more mount. */
const CACHES = [".npm/_cacache", ".cargo/registry", ".cargo/git", "go/pkg", ".cache/pip", ".cache/uv"];
const cleanups = new Cleanups();

/**
 * The median time of each way, in milliseconds. They take turns, so that a slow moment hits all alike.
 * @template {string} Name
 * @param {number} rounds
 * @param {Record<Name, () => Promise<unknown>>} ways
 * @param {(name: Name) => Promise<unknown>} [tidyUp] follows each, and is not timed
 */
async function race(rounds, ways, tidyUp) {
  const names = /** @type {Name[]} */ (Object.keys(ways));
  const times = names.map(() => /** @type {number[]} */ ([]));
  for (let round = 0; round < rounds; round += 1) {
    for (const [index, name] of names.entries()) {
      const start = performance.now();
      await ways[name]();
      times[index].push(performance.now() - start);
      await tidyUp?.(name);
    }
  }
  return /** @type {Record<Name, number>} */ (Object.fromEntries(names.map((name, index) => [name, median(times[index])])));
}

async function main() {
  const site = await Site.create({ after: (cleanup) => cleanups.defer(cleanup) });
  site.env.PATH = `${join(BUILD, "../release")}:${process.env.PATH}`;
  for (const [name, value] of Object.entries(process.env)) if (value && CERTIFICATE_VARIABLES.includes(name)) site.env[name] = value;
  for (const cache of CACHES) await site.write(`${cache}/.keep`, "");
  await site.write("project/package.json", JSON.stringify(PACKAGES));
  await site.run("npm", ["install", "--prefix", "project", "--package-lock-only", "--no-audit"]);

  await site.commit({ "README.md": "An app\n" });
  await site.run("git", ["clone", "--quiet", "app", "open"]);
  await site.tieline("agent", "allow", "app", "--writable", "project");
  await site.tieline("agent", "allow", "open", "--sandbox", "off");
  const settings = { network: { allowedDomains: ["registry.npmjs.org"], deniedDomains: [] }, filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] } };
  await site.write("peer.json", JSON.stringify(settings));
  /** @param {string} command */
  const ways = (command) => ({
    outside: () => site.tieline("agent", "try", "open", command),
    inside: () => site.tieline("agent", "try", "app", command),
    bare: () => site.run("bash", ["-c", command]),
    peer: () => site.run(PEER, ["--settings", "peer.json", "-c", command]),
  });

  /** @param {string} repo */
  const many = (repo) => () => site.tieline("agent", "try", `--times=${1 + COMMANDS}`, repo, "true");
  const start = await race(START_ROUNDS, { ...ways("true"), manyOutside: many("open"), manyInside: many("app") });
  line("the sandbox adds to a process's first command, p50", (start.inside - start.outside).toFixed(1), "ms", "");
  line("sandbox-runtime adds to a command's start, p50", (start.peer - start.bare).toFixed(1), "ms", "");
  judge("the sandbox adds to a command's start, p50, in ms", (start.manyInside - start.inside - (start.manyOutside - start.outside)) / COMMANDS, 30);

  // With a cache of its own, so that every package comes through the proxy each time.
  const project = join(site.folder, "project");
  const npm = "npm ci --cache .cache --ignore-scripts --no-audit --no-fund --no-update-notifier";
  /** @type {Record<string, number[]>} */
  const ownTimes = {};
  const whole = await race(INSTALL_ROUNDS, ways(`cd '${project}' && start=$(date +%s%3N) && ${npm} && echo $(($(date +%s%3N) - start)) > took`), async (name) => {
    (ownTimes[name] ??= []).push(Number(await readFile(join(project, "took"), "utf8")));
    await site.run("bash", ["-c", "rm -r project/node_modules project/.cache project/took && sync"]);
  });
  const [outside, inside, bare, peer] = ["outside", "inside", "bare", "peer"].map((name) => median(ownTimes[name]));
  line("npm ci outside, p50", outside.toFixed(0), "ms", "");
  line("npm ci in sandbox-runtime, to its time outside", (peer / bare).toFixed(2), "", "");
  line("  with its start and end", (whole.peer / whole.bare).toFixed(2), "", "");
  judge("npm ci in the sandbox, to its time outside", inside / outside, 1.1);
  line("  with its start and end", (whole.inside / whole.outside).toFixed(2), "", "");
}

await main().finally(() => cleanups.run());
