/** A computer, started by `tieline computer up` and driven through the official TypeScript MCP SDK. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { run, Site } from "./site.js";

export class Computer {
  client = new Client({ name: "e2e", version: "1" });
  url = "";
  token = "";

  /** @param {Site} site */
  constructor(site) {
    this.site = site;
    this.home = join(site.home, "computers/computer/home");
  }

  /** @param {import("node:test").TestContext} test */
  static async native(test) {
    return new Computer(await Site.create(test)).up("--native");
  }

  /**
   * The hub's `computer__*` tools, with a token that has their scope.
   * @param {Site} site
   * @param {string} url The hub's.
   * @param {Record<string, string>} where The arguments that say which computer.
   */
  static async throughHub(site, url, where) {
    const token = await site.tieline("token", "create", ["driver", ...Object.values(where)].join("-"), "--scope", "computer");
    const computer = await new Computer(site).connect(url, token);
    const call = computer.call.bind(computer);
    computer.call = async (name, args, isError) => {
      const result = await call(`computer__${name}`, { ...where, ...args }, isError);
      return { ...result, text: result.content[0].text };
    };
    return computer;
  }

  /** @param {string[]} options */
  async up(...options) {
    const { url, token_file } = JSON.parse(await this.site.tieline("computer", "up", "--json", ...(options.includes("--port") ? [] : ["--port", "0"]), ...options));
    this.site.cleanups.unshift(() => this.site.tieline("computer", "down"));
    return this.connect(url, (await readFile(token_file, "utf8")).trim());
  }

  /**
   * @param {string} url
   * @param {string} token
   * @param {Record<string, string>} [headers]
   */
  async connect(url, token, headers = {}) {
    Object.assign(this, { url, token });
    await this.client.close();
    const requestInit = { headers: { authorization: `Bearer ${token}`, ...headers } };
    await this.client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit }));
    return this;
  }

  /**
   * @param {string} name
   * @param {Record<string, unknown>} args
   * @param {boolean} [isError] What the result must be.
   * @returns {Promise<any>} The result, with all of its text as `text`.
   */
  async call(name, args, isError = false) {
    const result = /** @type {any} */ (await this.client.callTool({ name, arguments: args }));
    const text = result.content.flatMap((/** @type {any} */ block) => block.text ?? []).join("\n");
    assert.equal(Boolean(result.isError), isError, `${name} ${JSON.stringify(args).slice(0, 200)}: ${text.slice(0, 2000)}`);
    return { ...result, text };
  }

  /**
   * @param {string} name
   * @param {Record<string, unknown>} args
   */
  async json(name, args) {
    return JSON.parse((await this.call(name, args)).text);
  }

  /**
   * @param {string} name
   * @param {Record<string, unknown>} args
   * @param {RegExp} reason
   */
  async refused(name, args, reason) {
    assert.match((await this.call(name, args, true)).text, reason);
  }

  /**
   * Calls one of the owner's routes.
   * @param {string} method
   * @param {string} path
   * @param {unknown} [body]
   * @returns {Promise<{ status: number, body: any }>}
   */
  async route(method, path, body) {
    const response = await fetch(this.url + path, { method, headers: { authorization: `Bearer ${this.token}` }, body: JSON.stringify(body) });
    return { status: response.status, body: await response.json().catch(() => undefined) };
  }

  /** The process of a computer that runs with no container. */
  async pid() {
    return JSON.parse(await readFile(join(this.site.home, "computers/computer/started.json"), "utf8")).runs.native.pid;
  }

  /** SIGKILL for it and its browser, as when a container is killed. */
  async kill() {
    const session = await this.browserSession();
    process.kill(await this.pid(), "SIGKILL");
    await run("sh", ["-c", `pkill -KILL --session ${session}; flock "$0" true`, join(this.site.home, "computers/computer/log")]);
  }

  /** The pid of the browser's keeper, which is also the session of all its processes. */
  async browserSession() {
    return (await run("pgrep", ["--parent", String(await this.pid()), "--full", "remote-debugging-pipe"])).stdout.trim();
  }

  async browserProfile() {
    return /--user-data-dir=(.*?)"/.exec(await readFile(`/proc/${await this.browserSession()}/cmdline`, "utf8"))?.[1];
  }

  /** @param {string} command */
  exec(command) {
    return this.json("shell", { command });
  }

  /**
   * Waits for a job's end.
   * @param {{ id: string }} job
   */
  async finish({ id }) {
    await this.call("shell", { action: "wait", job_id: id, wait_ms: 50_000 });
    const { job, output } = await this.json("shell", { action: "read", job_id: id });
    return { ...job, output };
  }

  /**
   * Starts the GTK test app. `state` is what the app itself says has happened to it.
   * @param {string} title
   */
  async form(title) {
    const file = join(this.home, `${title}.json`);
    const args = [join(import.meta.dirname, "form.py"), file, title];
    const job = await this.json("shell", { action: "launch", command: "/usr/bin/python3", args, label: title });
    await this.call("wait", { text: title, timeout: 50 });
    const tree = async () => (await this.call("capture", { window: title })).text;
    /** @param {string} name */
    const widget = async (name) => {
      const found = new RegExp(`"${name}" \\[(n\\d+)\\].* at (\\d+),(\\d+) (\\d+)x(\\d+)`).exec(await tree());
      assert.ok(found, `no ${name} in ${await tree()}`);
      const [x, y, width, height] = found.slice(2).map(Number);
      return { ref: found[1], x, y, width, height };
    };
    await this.call("wait", { text: "Not saved", timeout: 50 });
    return { job, widget, state: async () => JSON.parse(await readFile(file, "utf8")) };
  }
}
