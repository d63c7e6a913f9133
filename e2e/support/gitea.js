/** A real Gitea on loopback, with Actions. The test plays the runner, so a job's log and status are Gitea's own. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

const PASSWORD = "only-for-tests-1";

/**
 * Tries something until it gives a value. Gitea says neither when it listens nor when it has a job.
 * @template T
 * @param {() => Promise<T | undefined>} attempt
 */
async function eventually(attempt) {
  for (let tries = 0; tries < 600; tries += 1) {
    const found = await attempt();
    if (found) return found;
    await setTimeout(200);
  }
  assert.fail("Gitea took over two minutes");
}

/**
 * @param {import("./site.js").Site} site
 * @param {string[]} users
 */
export async function startGitea(site, users) {
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (probe.address());
  await once(probe.close(), "close");
  const origin = `http://127.0.0.1:${port}`;
  const folder = join(site.folder, "gitea");
  await site.write(
    "gitea/app.ini",
    `I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = ${folder}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = ${port}\nROOT_URL = ${origin}/\n` +
      `DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\nPATH = ${folder}/gitea.db\n[security]\nINSTALL_LOCK = true\n` +
      "PASSWORD_HASH_ALGO = pbkdf2_v1\n[api]\nMAX_RESPONSE_ITEMS = 2\n[cron.update_checker]\nENABLED = false\n",
  );
  const settings = ["--config", join(folder, "app.ini")];
  await site.run("gitea", ["migrate", ...settings]);
  for (const user of users) {
    const account = ["--username", user, "--password", PASSWORD, `--email=${user}@example.com`, "--must-change-password=false"];
    await site.run("gitea", ["admin", "user", "create", ...account, ...settings]);
  }
  const server = spawn("gitea", ["web", ...settings], { env: site.env, cwd: site.folder, stdio: "ignore" });
  const exited = once(server, "exit");
  site.cleanups.push(() => (server.kill("SIGKILL"), exited));
  await eventually(() => fetch(`${origin}/api/v1/version`).catch(() => undefined));

  /**
   * @param {string} path
   * @param {Record<string, string>} headers
   * @param {object} [body]
   * @param {string} [method]
   */
  const send = async (path, headers, body, method = body ? "POST" : "GET") => {
    const response = await fetch(`${origin}/api/${path}`, { method, headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) });
    const answer = await response.text();
    assert.ok(response.ok, `${path}: ${response.status} ${answer}`);
    return JSON.parse(answer || "null");
  };
  /** @type {(user: string, path: string, body?: object, method?: string) => Promise<any>} */
  const call = (user, path, body, method) => send(`v1/${path}`, { authorization: `Basic ${btoa(`${user}:${PASSWORD}`)}` }, body, method);

  /**
   * Takes a repository's next job, and ends it with this log.
   * @param {string} repo Such as team/app.
   * @param {boolean} passes
   * @param {string[]} lines
   */
  const runJob = async (repo, passes, lines) => {
    const { token } = await call(repo.split("/")[0], `repos/${repo}/actions/runners/registration-token`, {});
    const { runner } = await send("actions/runner.v1.RunnerService/Register", {}, { name: "test", token, version: "1", labels: ["linux"] });
    /** @type {(method: string, body: object) => Promise<any>} */
    const asRunner = (method, body) => send(`actions/runner.v1.RunnerService/${method}`, { "x-runner-uuid": runner.uuid, "x-runner-token": runner.token }, body);
    const { id } = await eventually(async () => (await asRunner("FetchTask", {})).task);
    const time = new Date().toISOString();
    await asRunner("UpdateLog", { taskId: id, rows: lines.map((content) => ({ time, content })), noMore: true });
    await asRunner("UpdateTask", { state: { id, result: passes ? "RESULT_SUCCESS" : "RESULT_FAILURE", startedAt: time, stoppedAt: time } });
  };
  return { call, runJob, remote: (/** @type {string} */ user, /** @type {string} */ repo) => `http://${user}:${PASSWORD}@127.0.0.1:${port}/${repo}.git` };
}
