/**
 * The time that a user waits for work to start and for its verdict, and the disk that a task takes, beside the same done by
 * hand. The agent is the real Claude Code, on a scripted model. BENCH_PARTS picks parts by name.
 */
import { statfs } from "node:fs/promises";

import { Machine } from "./start/machine.js";
import { fieldProject, generatedProject } from "./start/projects.js";
import { judge, line, median } from "./support/figures.js";

const ROUNDS = Number(process.env.BENCH_ROUNDS || 5);

/**
 * The median of each way. They take turns, each on an idle machine, so that a slow moment hits all alike.
 * @template {string} Name
 * @param {Machine} machine
 * @param {Record<Name, () => Promise<number>>} ways
 */
async function race(machine, ways) {
  const names = /** @type {Name[]} */ (Object.keys(ways));
  const times = names.map(() => /** @type {number[]} */ ([]));
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const [index, name] of names.entries()) {
      await machine.untilIdle();
      times[index].push(await ways[name]());
    }
  }
  return /** @type {Record<Name, number>} */ (Object.fromEntries(names.map((name, index) => [name, median(times[index])])));
}

/**
 * @param {string} what
 * @param {number} ours
 * @param {number} byHand
 * @param {number} goal
 */
function compare(what, ours, byHand, goal) {
  line(`${what}, p50`, ours.toFixed(0), "ms", `by hand ${byHand.toFixed(0)} ms`);
  judge("  to the same by hand", ours / byHand, goal);
}

/**
 * @param {Machine} machine
 * @param {string} name
 */
async function inUse(machine, name) {
  await machine.request();
  const { ours, byHand } = await race(machine, { ours: async () => (await machine.request()).start, byHand: () => machine.byHand() });
  compare(`${name}: request to the model, in use`, ours, byHand, 0.1);
  return ours;
}

/**
 * @param {Machine} machine
 * @param {string} name
 */
async function withNothingReady(machine, name) {
  await machine.site.tieline("agent", "limits", "--ready-folders", "0");
  const { ours, byHand } = await race(machine, { ours: async () => (await machine.request()).start, byHand: () => machine.byHand() });
  compare(`${name}: the same with nothing ready`, ours, byHand, 1);
  await machine.site.tieline("agent", "limits", "--ready-folders", "4");
}

/** @param {Machine} machine */
async function fourAtOnce(machine) {
  /** @param {() => Promise<number>} start */
  const lastOfFour = async (start) => Math.max(...(await Promise.all([1, 2, 3, 4].map(start))));
  const ours = () => lastOfFour(async () => (await machine.request({ waitsUntilIdle: true })).start);
  await ours();
  const times = await race(machine, { ours, byHand: () => lastOfFour(() => machine.byHand()) });
  compare("10,000 files: the last of four at once", times.ours, times.byHand, 0.5);
}

/**
 * The check is `true`, so all of the time is tieline's and the agent's. As in real work, the machine comes to rest during the turn.
 * @param {Machine} machine
 * @param {string} name
 * @param {string} [command]
 */
async function verdict(machine, name, command) {
  const ours = async () => (await machine.request({ waitsUntilIdle: true, command })).verdict;
  const times = await race(machine, { ours, status: () => machine.gitStatus() });
  line(`${name}: turn's end to verdict, p50`, times.ours.toFixed(0), "ms", `git status ${times.status.toFixed(0)} ms`);
  return times.ours / times.status;
}

/**
 * @param {Machine} machine
 * @param {string} name
 */
async function disk(machine, name) {
  /** @param {() => Promise<unknown>} work */
  const megabytesFor = async (work) => {
    const used = async () => {
      await machine.untilIdle();
      const { blocks, bfree, bsize } = await statfs(machine.site.folder);
      return ((blocks - bfree) * bsize) / 1e6;
    };
    const before = await used();
    await work();
    return (await used()) - before;
  };
  await machine.request();
  const [ours, byHand] = [await megabytesFor(() => machine.request()), await megabytesFor(() => machine.byHand())];
  line(`${name}: disk for a further task`, ours.toFixed(1), "MB", `by hand ${byHand.toFixed(1)} MB`);
  judge("  to the same by hand", ours / byHand, 0.25);
}

/** @param {string} name */
const realProject = (name) => () =>
  Machine.with(fieldProject(name), async (machine) => {
    await inUse(machine, name);
    const { verdict: whole } = await machine.request({ waitsUntilIdle: true });
    line(`${name}: turn's end to verdict, with its real check`, whole.toFixed(0), "ms", "");
    await withNothingReady(machine, name);
  });

/** @type {Record<string, () => Promise<unknown>>} */
const PARTS = {
  start: () =>
    Machine.with(generatedProject(10_000), async (machine) => {
      await inUse(machine, "10,000 files");
      line("10,000 files: tieline's own memory at rest", (await machine.megabytesAtRest()).toFixed(1), "MB", "goal ≤ 30");
      await withNothingReady(machine, "10,000 files");
    }),
  four: () => Machine.with(generatedProject(10_000), fourAtOnce),
  async size() {
    const small = await Machine.with(generatedProject(5000), async (machine) => {
      const start = await inUse(machine, "5,000 files");
      await verdict(machine, "5,000 files");
      return start;
    });
    await Machine.with(generatedProject(50_000), async (machine) => {
      judge("  to the same at 5,000 files", (await inUse(machine, "50,000 files")) / small, 2);
      judge("  to git status", await verdict(machine, "50,000 files"), 4);
    });
  },
  added: () =>
    Machine.with(generatedProject(5000), async (machine) => {
      const command = "mkdir src/added && cd src/added && seq -f $RANDOM$RANDOM-%g 30000 | split -l 1 -a 4";
      const { verdict: time } = await machine.request({ waitsUntilIdle: true, command });
      line("5,000 files and 30,000 added: turn's end to verdict", time.toFixed(0), "ms", "");
    }),
  disk: () => Machine.with(generatedProject(10_000), (machine) => disk(machine, "10,000 files")),
  node: realProject("fastq"),
  python: realProject("cachetools"),
  rust: realProject("semver"),
};

for (const name of process.env.BENCH_PARTS?.split(" ") ?? Object.keys(PARTS)) await PARTS[name]();
