/** A scratch machine: the real `tieline`, run in a temporary home with an emptied environment. */
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, readFile, realpath, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

export const ROOT = join(import.meta.dirname, "../..");
export const BUILD = join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "debug");
export const run = promisify(execFile);

/** @typedef {{ url: string, mcp: string, pid: number, kill: () => Promise<void> }} Server */

export class Site {
  /** @type {(() => unknown)[]} What to undo when the test ends, newest first. */
  cleanups = [];

  /** @param {string} folder */
  constructor(folder) {
    this.folder = folder;
    this.home = join(folder, "tieline");
    this.repo = join(folder, "app");
    /** @type {Record<string, string>} */
    this.env = { PATH: `${BUILD}:${process.env.PATH}`, HOME: folder, SITE: folder, TIELINE_HOME: this.home, GIT_CONFIG_NOSYSTEM: "1" };
  }

  /** @param {import("node:test").TestContext} test */
  static async create(test) {
    const site = new Site(await realpath(await mkdtemp(join(tmpdir(), "tieline e2e "))));
    test.after(async () => {
      for (const cleanup of site.cleanups) await cleanup();
      await rm(site.folder, { recursive: true, force: true, maxRetries: 5 });
    });
    return site;
  }

  /**
   * @param {string} path Relative to the site's folder.
   * @param {string} text
   */
  async write(path, text) {
    await mkdir(dirname(join(this.folder, path)), { recursive: true });
    await writeFile(join(this.folder, path), text);
  }

  /**
   * The standard output of a command that must succeed.
   * @param {string} program
   * @param {string[]} args
   * @param {string} [input]
   */
  async run(program, args, input = "") {
    const running = run(program, args, { env: this.env, cwd: this.folder });
    running.child.stdin?.on("error", () => {}).end(input);
    return (await running).stdout.trim();
  }

  /** @param {string[]} args */
  tieline(...args) {
    return this.run("tieline", args);
  }

  /** @param {string[]} args */
  git(...args) {
    return this.run("git", ["-C", this.repo, "-c", "user.name=Test", "-c", "user.email=test@localhost", ...args]);
  }

  /** @param {Record<string, string>} files */
  async commit(files) {
    for (const [name, text] of Object.entries(files)) await this.write(join("app", name), text);
    await this.git("init", "--initial-branch=main");
    await this.git("add", ".");
    await this.git("commit", "--quiet", "--message", "Start");
  }

  /** A repository named `app`, worked on by the worker that does what its prompt's lines say. All its prompts are asked, and it has `$SITE`. */
  async allowScripted() {
    await this.commit({ "README.md": "An app\n" });
    await this.tieline("agent", "worker", "add", "scripted", "--", join(BUILD, "scripted-worker"));
    await this.tieline("agent", "allow", this.repo, "--prompts", "all", "--env", "SITE", "--writable", this.folder);
    // These tests know a task by its folder's name, which a ready folder does not have.
    await this.tieline("agent", "limits", "--ready-folders", "0");
  }

  /**
   * Gives the site a copy of a known agent, which is fetched from npm once for all tests. Only the fetch gets the caller's
   * environment, which is where npm's settings are.
   * @param {string} name
   * @param {string} [build] The folder of the `tieline` that fetches.
   */
  async fetchAgent(name, build = BUILD) {
    const home = join(ROOT, "target/tools/agents", name);
    await mkdir(home, { recursive: true });
    await run("flock", [home, join(build, "tieline"), "agent", "worker", "fetch", name], { env: { ...process.env, TIELINE_HOME: home } });
    await mkdir(this.home, { recursive: true, mode: 0o700 });
    await run("cp", ["-a", join(home, "adapters"), this.home]);
  }

  up() {
    return this.start("tieline", ["up", "--port", "0", "--json"]);
  }

  /**
   * Starts a server that prints one line of JSON when it is ready.
   * @param {string} program
   * @param {string[]} args
   * @returns {Promise<Server>}
   */
  async start(program, args) {
    const child = spawn(program, args, { env: this.env, cwd: this.folder, stdio: ["ignore", "pipe", "inherit"] });
    const exited = once(child, "exit");
    /** @param {NodeJS.Signals} signal */
    const end = async (signal) => void (child.kill(signal), await exited);
    this.cleanups.unshift(() => end("SIGTERM"));
    for await (const line of createInterface(child.stdout)) return { ...JSON.parse(line), pid: child.pid, kill: () => end("SIGKILL") };
    assert.fail(`${program} did not start`);
  }

  async appToken() {
    return (await readFile(join(this.home, "app.token"), "utf8")).trim();
  }
}
