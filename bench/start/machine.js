/** A home with one project and a running tieline, in which a task is started through tieline or by hand. */
import assert from "node:assert/strict";
import { glob, readFile } from "node:fs/promises";
import { cpus } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { CERTIFICATE_VARIABLES, useModel } from "../../e2e/support/agents.js";
import { App } from "../../e2e/support/app.js";
import { BUILD, ROOT, Site } from "../../e2e/support/site.js";
import { Cleanups } from "../support/cleanups.js";

/** BENCH_BUILD=debug measures the build that the README's first command makes. */
const RELEASE = join(BUILD, "..", process.env.BENCH_BUILD || "release");
/** The machine is idle once it has been at most this busy for this long. tieline waits up to a second between a folder's steps. */
const IDLE = { busyShare: 0.2, samples: 6, sampleMs: 200 };

/** @typedef {{ command?: string, firstCall?: number, lastReply?: number, waitsUntilIdle?: boolean }} Job */

export class Machine {
  app = new App();
  /** @type {Job[]} */
  jobs = [];
  pid = 0;
  setup = "";
  claude = "";

  /**
   * @param {Site} site
   * @param {import("./projects.js").Project} project
   */
  constructor(site, project) {
    this.site = site;
    this.project = project;
  }

  /**
   * @template Result
   * @param {import("./projects.js").Project} project
   * @param {(machine: Machine) => Promise<Result>} measure
   */
  static async with(project, measure) {
    const cleanups = new Cleanups();
    try {
      const machine = new Machine(await Site.create({ after: (cleanup) => cleanups.defer(cleanup) }), project);
      await machine.start();
      return await measure(machine);
    } finally {
      await cleanups.run();
    }
  }

  async start() {
    const { site } = this;
    site.env.PATH = `${RELEASE}:${join(ROOT, "target/tools/field/bin")}:/usr/local/bin:/usr/bin:/bin`;
    for (const [name, value] of Object.entries(process.env)) if (value && CERTIFICATE_VARIABLES.includes(name)) site.env[name] = value;
    await site.fetchAgent("claude", RELEASE);
    for await (const path of glob("adapters/*/node_modules/@anthropic-ai/claude-agent-sdk-*/claude", { cwd: site.home })) {
      this.claude = join(site.home, path);
    }
    const rules = await this.project.create(site);
    await site.tieline("agent", "allow", site.repo, "--worker", "claude", ...rules);
    this.setup = await this.storedSetup();
    await useModel(site, [{ when: /Job \d+\./, steps: [(said) => this.firstStep(said), (said) => this.lastStep(said)] }]);
    // The setup has to reach the real registries.
    delete site.env.HTTPS_PROXY;
    this.pid = (await this.app.start(site)).pid;
  }

  async storedSetup() {
    const value = /^setup = (.*)$/m.exec(await readFile(join(this.site.home, "agent.toml"), "utf8"))?.[1] ?? "''";
    return value.startsWith("'") ? value.slice(1, -1) : JSON.parse(value);
  }

  /** @param {string} said */
  jobIn(said) {
    return this.jobs[Number(/Job (\d+)\./.exec(said)?.[1])];
  }

  /** @param {string} said */
  firstStep(said) {
    const job = this.jobIn(said);
    job.firstCall ??= performance.now();
    return job.command ? { tool: "Bash", input: { command: job.command } } : { text: "Nothing to do." };
  }

  /** @param {string} said */
  lastStep(said) {
    const job = this.jobIn(said);
    const thinking = job.waitsUntilIdle ? this.untilIdle() : Promise.resolve();
    return { text: "Changed a file.", endsAfter: thinking.then(() => (job.lastReply = performance.now())) };
  }

  /**
   * Takes one request to its verdict. Returns the milliseconds to the model's first call, and from the end of its last reply.
   * @param {{ waitsUntilIdle?: boolean, command?: string }} [options]
   */
  async request({ waitsUntilIdle, command = this.project.edit } = {}) {
    /** @type {Job} */
    const job = { command, waitsUntilIdle };
    const text = `Job ${this.jobs.push(job) - 1}.`;
    const asked = performance.now();
    const { task } = await this.app.call("host_request", { text });
    let [cursor, updates] = ["0", /** @type {any[]} */ ([])];
    while (updates.length === 0) {
      ({ cursor, updates } = await this.app.call("host_updates", { task, cursor, wait: 20, kinds: ["question", "check", "completed", "failed"] }));
    }
    const verdict = performance.now() - Number(job.lastReply);
    assert.equal(updates[0].evidence?.check?.passed, true, JSON.stringify(updates[0], null, 2));
    return { start: Number(job.firstCall) - asked, verdict };
  }

  /** The milliseconds from `git worktree add`, through the setup and `claude -p`, to the model's first call. */
  async byHand() {
    /** @type {Job} */
    const job = {};
    const number = this.jobs.push(job) - 1;
    const steps = [`git -C app worktree add --quiet -b hand-${number} ../hand-${number}`, `cd hand-${number}`, `(${this.setup || "true"})`];
    const asked = performance.now();
    await this.site.run("bash", ["-c", `${steps.join(" && ")} && "$0" -p 'Job ${number}.' < /dev/null`, this.claude]);
    return Number(job.firstCall) - asked;
  }

  /** The milliseconds of `git status` in the owner's checkout, once git has noted every file's times. */
  async gitStatus() {
    await this.site.git("status");
    const started = performance.now();
    await this.site.git("status");
    return performance.now() - started;
  }

  async megabytesAtRest() {
    await this.untilIdle();
    return Number(/VmRSS:\s*(\d+)/.exec(await readFile(`/proc/${this.pid}/status`, "utf8"))?.[1]) / 1024;
  }

  async untilIdle() {
    const busyMs = () => cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys, 0) / cpus().length;
    for (let quiet = 0; quiet < IDLE.samples; ) {
      if (quiet === IDLE.samples / 2) await this.site.run("sync", ["--file-system", "."]);
      const before = busyMs();
      await setTimeout(IDLE.sampleMs);
      quiet = busyMs() - before <= IDLE.busyShare * IDLE.sampleMs ? quiet + 1 : 0;
    }
  }
}
