/** Podman for a site's tasks, with the computer's image built on the base that `scripts/test` makes. */
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";

export class Containers {
  image = "";

  /** @param {import("./site.js").Site} site */
  constructor(site) {
    this.site = site;
  }

  /** @param {import("./site.js").Site} site */
  static async create(site) {
    const { CONTAINERS_CONF, TIELINE_TEST_BASE } = process.env;
    assert.ok(CONTAINERS_CONF && TIELINE_TEST_BASE, "this test needs a base image; run it through scripts/test");
    site.env.CONTAINERS_CONF = CONTAINERS_CONF;
    const containers = new Containers(site);
    containers.image = await site.tieline("computer", "build", "--engine", "podman", "--base", TIELINE_TEST_BASE);
    site.cleanups.push(async () => {
      for (const volume of await containers.list("volume")) await containers.podman("volume", "rm", "--force", volume);
    });
    return containers;
  }

  /** @param {string[]} args */
  podman(...args) {
    return this.site.run("podman", args);
  }

  /**
   * The name of a task's container, network and volume.
   * @param {string} task
   * @returns {Promise<string>}
   */
  async name(task) {
    return JSON.parse(await readFile(join(this.site.home, `data/tasks/${task}.computer.json`), "utf8")).name;
  }

  /** The names that this site has ever had, also those of tasks that were pruned since. */
  #names = new Set();

  /**
   * Those of this site's that the engine has.
   * @param {"container" | "network" | "volume"} kind
   */
  async list(kind) {
    for (const file of await readdir(join(this.site.home, "data/tasks")).catch(() => [])) {
      if (file.endsWith(".computer.json")) this.#names.add(await this.name(file.split(".")[0]));
    }
    const listed = await this.podman(kind, "ls", ...(kind === "container" ? ["--all", "--format={{.Names}}"] : ["--format={{.Name}}"]));
    return listed.split("\n").filter((name) => this.#names.has(name));
  }

  /**
   * Waits until a task's container has stopped, if it has not.
   * @param {string} task
   */
  async stopped(task) {
    await this.podman("wait", await this.name(task)).catch(() => {});
  }
}
