/** `tieline preview` with the real Vite, in the browser that has the owner's session. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { glob, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { CERTIFICATE_VARIABLES } from "./support/agents.js";
import { App } from "./support/app.js";
import { Site } from "./support/site.js";
import { DESKTOP, Person } from "./support/viewer.js";

/** The server notes the headers of every request, and shows them at /heard. */
const PROJECT = {
  ".gitignore": "node_modules\n",
  "package.json": JSON.stringify({ name: "shop", type: "module", scripts: { dev: "vite" }, devDependencies: { vite: "8.4.6" } }),
  "index.html": '<!doctype html><h1></h1><script type="module" src="/title.js"></script>',
  "title.js": 'document.querySelector("h1").textContent = "The old title";\nimport.meta.hot.accept();\n',
  "vite.config.js": `const heard = [];
const note = (request, response, next) => (heard.push(request.headers), request.url === "/heard" ? response.end(JSON.stringify(heard)) : next());
export default { plugins: [{ name: "heard", configureServer: (server) => void server.middlewares.use(note) }] };
`,
};

test("a task's commit is served by Vite, reloads, and gets nothing of the owner's session", { timeout: 300_000 }, async (t) => {
  const site = await Site.create(t);
  for (const variable of CERTIFICATE_VARIABLES) if (process.env[variable]) site.env[variable] = process.env[variable];
  await site.allowScripted();
  await site.commit(PROJECT);
  await site.tieline("agent", "allow", site.repo, "--setup", "npm install --no-package-lock --no-audit");
  const app = new App();
  const hub = await app.start(site);
  await app.call("host_request", { text: "@sh sed -i s/old/new/ title.js" });
  await app.next("completed");
  await writeFile(join(site.home, "worktrees/T-001/title.js"), "// This is in no commit.\n");

  const preview = spawn("tieline", ["preview", "T-001"], { env: site.env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(preview, "exit");
  site.cleanups.unshift(() => (preview.kill(), exited));
  const { value: address } = await createInterface(preview.stdout)[Symbol.asyncIterator]().next();
  const person = await Person.open(t, await site.tieline("open"), DESKTOP);
  const { page } = person;
  await person.sees("Needs you");
  const dashboard = new URL(page.url());
  const connected = page.waitForEvent("console", (message) => message.text() === "[vite] connected.");
  await page.evaluate((address) => globalThis.location.assign(address), address);
  await person.sees("The new title");

  await connected;
  const served = () => Array.fromAsync(glob(join(site.folder, "*/previews/*/files/title.js")));
  await writeFile((await served())[0], PROJECT["title.js"].replace("old", "hot"));
  await person.sees("The hot title");

  // The page cannot read the hub or act on it, even if it is told the name that has the session.
  const attempts = await page.evaluate((origins) => {
    const post = { method: "POST", credentials: "include", mode: "no-cors", body: JSON.stringify({ text: "From the page" }) };
    const attempt = async (origin) => {
      await fetch(`${origin}/v1/call/host_request`, post).catch(() => {});
      return fetch(`${origin}/settings`, { credentials: "include" }).then(() => "read", () => "refused");
    };
    return Promise.all(origins.map(attempt));
  }, [hub.url, dashboard.origin]);
  assert.deepEqual(attempts, ["refused", "refused"]);
  assert.equal((await app.call("host_status")).tasks.length, 1);
  assert.equal((await page.goto(address.replace("localhost", dashboard.hostname))).status(), 421);
  const heard = await (await fetch(`${address}heard`)).json();
  assert.ok(heard.some((headers) => headers["user-agent"].includes("Chrome")));
  assert.deepEqual(heard.filter((headers) => headers.cookie ?? JSON.stringify(headers).includes(dashboard.hostname)), []);

  preview.kill("SIGINT");
  assert.deepEqual([await exited, await served()], [[0, null], []]);
  await assert.rejects(fetch(address));
});
