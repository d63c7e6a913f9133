/** The real agents in the sandbox, under the default rules and with their own default settings. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { chmod, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { describe, test } from "node:test";

import { CERTIFICATE_VARIABLES, siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { certify, proxyTo, serveTls } from "./support/tls.js";

const OPTIONS = { timeout: 600_000 };

/** How each agent's model runs a command. */
const SHELLS = {
  claude: (command) => ({ tool: "Bash", input: { command } }),
  codex: (cmd) => ({ tool: "exec_command", input: { cmd, yield_time_ms: 30_000 } }),
  gemini: (command) => ({ tool: "run_shell_command", input: { command } }),
  opencode: (command) => ({ tool: "bash", input: { command, description: "Run it" } }),
};

const PROJECT = {
  ".gitignore": "node_modules\n",
  "package.json": JSON.stringify({ name: "app", scripts: { test: "node --test", dev: "node server.js" } }),
  "price.js": 'exports.isPrice = (text) => typeof text === "number";\n',
  "price.test.js": 'require("node:assert").ok(require("./price.js").isPrice("5"));\n',
  "server.js": 'require("node:http").createServer((_, page) => page.end(`dev server: ${require("./price.js").isPrice("5")}`, process.exit)).listen(3000);\n',
};

describe("an ordinary fix", { concurrency: 2 }, () => {
  for (const [name, run] of Object.entries(SHELLS)) {
    test(`${name}: it runs tests, installs a package and starts a dev server with no prompt, and never has the key`, OPTIONS, async (t) => {
      const site = await siteWithAgent(t, name, PROJECT, ["--setup", "npm install", "--check", "npm test"]);
      await site.write("notes/private", "made-up");
      await site.write("tools/own-tool", "#!/bin/sh\necho on the owner\\'s path\n");
      await chmod(join(site.folder, "tools/own-tool"), 0o755);
      site.env.PATH += `:${join(site.folder, "tools")}`;
      const steps = [
        "own-tool; npm test",
        "npm install is-number@7.0.0",
        `echo 'exports.isPrice = require("is-number");' > price.js`,
        "npm test && git commit -qam 'Take text for a price' && echo committed$?",
        "npm run dev > /tmp/dev.log 2>&1 & curl -s --retry 20 --retry-delay 1 --retry-connrefused localhost:3000",
        "env | grep -c 'dumm[y]' | sed 's/^/keys: /'",
      ].map(run);
      const closed = join(site.folder, "notes/private");
      steps.push(name === "claude" ? { tool: "Read", input: { file_path: closed } } : run(`cat '${closed}'`));
      const model = await useModel(site, [{ when: /Fix the price/, steps: [...steps, { text: "Fixed." }] }]);
      for (const variable of CERTIFICATE_VARIABLES) if (process.env[variable]) site.env[variable] = process.env[variable];
      site.env.NO_PROXY += ",registry.npmjs.org";
      delete site.env.CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC;
      await site.write(".gemini/settings.json", "{}");
      const app = new App();
      await app.start(site);

      await app.call("host_request", { text: "Fix the price" });
      const { evidence } = await app.next("completed");
      assert.deepEqual([evidence.files, evidence.check.passed], [["package-lock.json", "package.json", "price.js"], true]);
      const heard = [...model.heard].join("\n");
      for (const proof of [/owner's path/, /committed0/, /dev server: true/, /keys: 0/, /No such file|does not exist/]) assert.match(heard, proof);
      assert.doesNotMatch(heard, /The provider may open any address/);
      assert.deepEqual([...model.keys], ["dummy"]);
      const { updates } = await app.call("host_updates", { cursor: "0", kinds: ["notice"] });
      assert.match(updates.map(({ text }) => text).join("\n"), /^[^\n]*--readable '[^\n]*notes\/private'`\.$/);
    });
  }
});

test("claude: a page that it fetches raises one prompt, for the host", OPTIONS, async (t) => {
  const site = await siteWithAgent(t, "claude", { "README.md": "An app\n" }, []);
  await useModel(site, [{ when: /Read it/, steps: [{ tool: "WebFetch", input: { url: "https://docs.test/", prompt: "All" } }, { text: "Read." }] }]);
  await site.write(".claude/settings.json", JSON.stringify({ skipWebFetchPreflight: true }));
  const app = new App();
  await app.start(site);
  await app.call("host_request", { text: "Read it" });
  const asked = await app.next("question");
  assert.match(asked.text, /connect to docs\.test:443/);
  await site.tieline("deny", asked.question);
  await app.next("completed");
});

test("claude: a subscription's sign-in is renewed from inside, through the machine's proxy, and reaches the owner", OPTIONS, async (t) => {
  const site = await siteWithAgent(t, "claude", { "README.md": "An app\n" }, []);
  const model = await useModel(site, [{ when: /Show it/, steps: [SHELLS.claude("cat ~/.claude/.credentials.json"), (said) => ({ text: said.slice(-600) })] }]);
  const asked = [];
  const provider = await serveTls(site, await certify(site, ["api.anthropic.com", "platform.claude.com"]), async (request, response) => {
    asked.push(request.url);
    if (request.url !== "/v1/oauth/token") return proxyTo(() => model)(request, response);
    assert.equal((await json(request)).refresh_token, "first-made-up-refresh");
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ access_token: "second-made-up-access", refresh_token: "second-made-up-refresh", expires_in: 3600, scope: "user:inference" }));
  });
  const proxy = createServer().on("connect", (_, client) => {
    client.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(connect(Number(new URL(provider).port), "127.0.0.1").on("error", () => {})).pipe(client);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  site.cleanups.push(() => proxy.close());
  Object.assign(site.env, { HTTPS_PROXY: `http://127.0.0.1:${proxy.address().port}`, NODE_EXTRA_CA_CERTS: site.env.SSL_CERT_FILE });
  delete site.env.ANTHROPIC_BASE_URL;

  // First with the key, which goes to the provider's own address over TLS.
  const app = new App();
  const hub = await app.start(site);
  await app.call("host_request", { text: "Show it, with a key" });
  await app.next("completed");
  assert.deepEqual([...model.keys], ["dummy"]);
  await hub.kill();

  delete site.env.ANTHROPIC_API_KEY;
  const scopes = ["user:inference", "user:mcp_servers"];
  const lapsed = { accessToken: "first-made-up-access", refreshToken: "first-made-up-refresh", expiresAt: 1, scopes, subscriptionType: "max" };
  await site.write(".claude/.credentials.json", JSON.stringify({ claudeAiOauth: lapsed }));
  await app.start(site);
  await app.call("host_request", { text: "Show it" });
  const { text } = await app.next("completed");
  assert.match(text, /redacted sign-in/);
  assert.doesNotMatch(text, /made-up/);
  assert.ok(model.keys.has("second-made-up-access"));
  assert.match(await readFile(join(site.folder, ".claude/.credentials.json"), "utf8"), /second-made-up-refresh/);
  assert.ok(!asked.some((path) => path.includes("mcp_servers")), "it asked for the owner's connectors");
});
