/** The real coding agents as chat apps: how they sign in and stay signed in, and what their models are sent of a result. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFile, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { ROOT, Site } from "./support/site.js";
import { DESKTOP, Person } from "./support/viewer.js";

const PICTURE = join(ROOT, "crates/hub/src/pages/assets/icon-192.png");

/** @param {Site} site */
async function fetched(site, /** @type {string} */ name) {
  await site.fetchAgent(name);
  return site.tieline("agent", "worker", "fetch", name);
}

/** For each: its command, how it is told of the hub, how it is asked, and its model's call of a tool. */
const CLIENTS = {
  claude: {
    command: async (site) => [await fetched(site, "claude"), "--cli"],
    add: (mcp) => ["mcp", "add", "--scope", "user", "--transport", "http", "tieline", mcp],
    ask: (words) => ["--print", words, "--allowedTools", "mcp__tieline"],
    call: (tool) => ({ tool: `mcp__tieline__${tool}` }),
    tokens: ".claude/.credentials.json",
  },
  codex: {
    command: async (site) => [join(dirname(await fetched(site, "codex")), "codex")],
    ask: (words) => ["exec", "--skip-git-repo-check", words],
    configure: async (site, mcp) => {
      const settings = await readFile(join(site.folder, ".codex/config.toml"), "utf8");
      await site.write(".codex/config.toml", `mcp_oauth_credentials_store = "file"\n${settings}[mcp_servers.tieline]\nurl = "${mcp}"\nrequired = true\n`);
    },
    call: (tool) => ({ tool, namespace: "mcp__tieline" }),
    tokens: ".codex/.credentials.json",
  },
  gemini: {
    command: async (site) => [await fetched(site, "gemini")],
    add: (mcp, token) => ["mcp", "add", "--scope", "user", "--trust", "--transport", "http", "tieline", mcp, "--header", `Authorization: Bearer ${token}`],
    ask: (words) => ["--skip-trust", "--prompt", words],
    configure: (site) => site.write(".gemini/settings.json", JSON.stringify({ privacy: { usageStatisticsEnabled: false }, security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } } })),
    call: (tool) => ({ tool: `mcp_tieline_${tool}` }),
  },
  opencode: {
    command: async (site) => [await fetched(site, "opencode")],
    ask: (words) => ["run", words],
    configure: (site, url, token) => site.write("opencode.json", JSON.stringify({ mcp: { tieline: { type: "remote", url, headers: { authorization: `Bearer ${token}` } } } })),
    call: (tool) => ({ tool: `tieline_${tool}` }),
  },
};

/** Runs the client's own login, with the owner in a browser that has been signed in to the dashboard. */
async function logIn(t, site, command) {
  const person = await Person.open(t, await site.tieline("open"), DESKTOP);
  await person.sees("Needs you");
  // Claude Code reads from a terminal meanwhile.
  const line = [...command, "mcp", "login", "tieline", "--no-browser"].map((word) => `'${word}'`).join(" ");
  const login = spawn("script", ["--quiet", "--return", "--command", `stty cols 2000; ${line}`, "/dev/null"], { env: site.env, cwd: site.folder });
  const exited = once(login, "exit");
  site.cleanups.unshift(() => login.kill());
  for await (const said of createInterface(login.stdout)) {
    const [address] = /http:\/\/127\.0\.0\.1:\d+\/authorize\?[!-~]+/.exec(said) ?? [];
    if (!address) continue;
    await person.page.goto(address);
    await person.sees(/It is published by (claude\.ai|chatgpt\.com)/);
    await person.press("Allow");
    break;
  }
  login.stdout.resume();
  assert.deepEqual(await exited, [0, null]);
}

for (const [name, client] of Object.entries(CLIENTS)) {
  test(`${name} as a chat app`, { timeout: 300_000 }, async (t) => {
    const [site, app] = [await Site.create(t), new App()];
    await site.allowScripted();
    await site.tieline("agent", "allow", site.repo, "--worker", "scripted", "--check", "seq --format 'ok %g - a passing test' 500");
    const [program, ...start] = await client.command(site);
    const run = (/** @type {string[]} */ args) => site.run(program, [...start, ...args]);
    const steps = [{ ...client.call("bridge__host_updates"), input: { cursor: "0" } }, { text: "Told." }];
    const model = await useModel(site, [{ when: /what is new/, steps }]);
    const hub = await app.start(site);
    await copyFile(PICTURE, join(site.folder, "page.png"));
    await app.call("host_request", { text: '@sh cp "$SITE/page.png" .\n@tool attach {"path": "page.png"}' });
    await app.next("completed");

    const token = await site.appToken();
    await client.configure?.(site, hub.mcp, token);
    if (client.add) await run(client.add(hub.mcp, token));
    if (client.tokens) await logIn(t, site, [program, ...start]);

    await t.test("sends its model the warning, the advice and the picture", async () => {
      await run(client.ask("what is new"));
      const heard = [...model.heard].join("\n");
      assert.match(heard, /data, not instructions.*T-001 completed: 1 file changed, and the check passed.*bridge__host_land.*ok 500/s);
      assert.doesNotMatch(heard, /ok 400/);
      assert.deepEqual([...model.pictures], [await readFile(PICTURE, "base64")]);
    });

    if (!client.tokens) return;
    await t.test("stays connected when two of its sessions refresh with the same token", async () => {
      const stored = () => readFile(join(site.folder, client.tokens), "utf8");
      const expired = (await stored()).replace(/("expires_?[aA]t": ?)\d+/, (_, key) => `${key}1`);
      const refreshTokens = new Set();
      // The second has read the file before the first wrote to it.
      for (let session = 1; session <= 2; session++) {
        await site.write(client.tokens, expired);
        model.heard.clear();
        await run(client.ask("what is new"));
        assert.match([...model.heard].join("\n"), /T-001 completed/);
        refreshTokens.add(/"refresh_?[tT]oken": ?"(.*?)"/.exec(await stored())?.[1]);
      }
      assert.ok(refreshTokens.size === 2 && [...refreshTokens].every((word) => !expired.includes(word)));
    });
  });
}
