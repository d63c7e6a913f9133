/** The owner's terminal: a shell in a tmux server of the test's own. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

export class Terminal {
  /** @param {import("./site.js").Site} site */
  constructor(site) {
    this.site = site;
  }

  /** @param {import("./site.js").Site} site */
  static async open(site) {
    const terminal = new Terminal(site);
    Object.assign(site.env, { SHELL: "/bin/bash", LANG: "C.UTF-8" });
    await terminal.tmux("new-session", "-d", "-x", "160", "-y", "50", "PS1='owner> ' bash --norc");
    site.cleanups.unshift(() => terminal.tmux("kill-server").catch(() => {}));
    await terminal.sees(/owner>/);
    return terminal;
  }

  /** @param {string[]} args */
  tmux(...args) {
    return this.site.run("tmux", ["-S", join(this.site.folder, "tmux.sock"), "-f", "/dev/null", ...args]);
  }

  /** @param {string[]} keys By tmux's names for them, such as `C-c`. */
  press(...keys) {
    return this.tmux("send-keys", ...keys);
  }

  /** @param {string} line */
  async enter(line) {
    await this.press("-l", line);
    await this.press("Enter");
  }

  /**
   * Waits until the screen matches, and returns it. tmux cannot report a change, so the screen is read again and again.
   * @param {RegExp} pattern
   */
  async sees(pattern) {
    for (const deadline = Date.now() + 45_000; ; await setTimeout(100)) {
      const screen = await this.tmux("capture-pane", "-p", "-J");
      if (pattern.test(screen)) return screen;
      assert.ok(Date.now() < deadline, `no ${pattern} on this screen:\n${screen}`);
    }
  }
}
