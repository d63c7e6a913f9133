/** The computer as a process: its parts, its token, its jobs and its files. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { run, Site } from "./support/site.js";

/**
 * The pid of one of the computer's own parts.
 * @param {Computer} computer
 * @param {string} name
 */
async function part(computer, name) {
  const keepers = (await run("pgrep", ["--parent", String(await computer.pid()), "--delimiter", ","])).stdout.trim();
  return Number((await run("pgrep", ["--parent", keepers, "--full", name])).stdout.split("\n")[0]);
}

test("it needs a token, hides it from jobs, and takes the seed's variables", async (t) => {
  const site = await Site.create(t);
  await assert.rejects(site.run("tieline-computer", []), /does not start without a token/);
  Object.assign(site.env, { HOTLINE_COMPUTER_TOKEN: "a-secret-word", HOTLINE_COMPUTER_ADDR: "127.0.0.1:0", TZ: "Asia/Seoul" });
  Object.assign(site.env, { HOTLINE_COMPUTER_HOME: join(site.folder, "agent"), HOTLINE_COMPUTER_SCREEN: "800X600", HOTLINE_COMPUTER_GUTTER: "0" });
  const { url, pid } = await site.start("tieline-computer", []);
  assert.equal((await fetch(`${url}/health`)).status, 200);
  assert.match((await fetch(url)).headers.get("content-security-policy"), /^default-src '(none|self)'(?!.*unsafe).*frame-ancestors 'none'$/);
  for (const headers of [{}, { authorization: "Bearer a-secret" }]) assert.equal((await fetch(`${url}/mcp`, { method: "POST", headers })).status, 401);

  const computer = await new Computer(site).connect(url, "a-secret-word");
  const info = await computer.json("state", { action: "info" });
  assert.deepEqual([info.screen, info.time.slice(-6), info.landlock], ["800x600", "+09:00", true]);
  const { stdout, stderr } = await computer.exec(`env; cat /proc/*/environ | grep --text --count 'a-secret-wor[d]'; head -c 1 /proc/${pid}/mem`);
  assert.ok(!stdout.includes("a-secret-word") && stdout.endsWith("\n0\n") && /mem.*Permission denied/.test(stderr), stdout + stderr);
  assert.equal((await computer.exec("printf kept | secret-tool store --label=a b c && secret-tool lookup b c")).stdout, "kept");
});

test("a part that dies comes back, and stopping leaves nothing", async (t) => {
  const computer = await Computer.native(t);
  for (const name of ["openbox", "gnome-keyring-daemon", "at-spi-bus-launcher", "dbus-daemon", "Xvfb"]) {
    const old = await part(computer, name);
    process.kill(old, "SIGKILL");
    // /health has no way to wait, so it is asked until it is true of the new part.
    while ([old, 0].includes(await part(computer, name).catch(() => 0)) || !(await fetch(`${computer.url}/health`)).ok);
  }
  const form = await computer.form("After");
  await computer.call("input", { action: "click", ref: (await form.widget("Save")).ref });
  assert.equal((await form.state()).clicks, 1);

  const pids = [await part(computer, "Xvfb"), form.job.pid];
  assert.match(await computer.site.tieline("computer", "logs"), /Xvfb stopped/);
  assert.match(await computer.site.tieline("doctor"), /^ok +desktop +computer, at /m);
  assert.match(await computer.site.tieline("computer", "down"), /tieline computer up computer --native --port 0$/);
  assert.deepEqual(pids.filter((pid) => existsSync(`/proc/${pid}`)), []);
  assert.match(await computer.site.tieline("computer", "list"), /^computer\tstopped\tnative/);
  await computer.up("--native");
  assert.deepEqual((await computer.json("shell", { action: "list" })).map((/** @type {any} */ job) => [job.label, job.state]), [["After", "interrupted"]]);

  const command = (/** @type {string[]} */ ...words) => computer.site.tieline("computer", ...words);
  await assert.rejects(command("up", "second", "--native", "--port", new URL(computer.url).port), /already in use.*--port/);
  await assert.rejects(command("up", "second", "--native", "--screen", "wide"), /--screen.*1920x1080/);
  await assert.rejects(command("remove", "computer"), /first run `tieline computer down computer`/);
  await command("down");
  await assert.rejects(command("up", "--port", "0"), /has its home where --native keeps it/);
  await computer.up("--native", "--screen", "800x600");
  await command("down");
  const { token } = computer;
  await computer.connect(JSON.parse(await command("up", "--json")).url, token);
  assert.match((await computer.call("capture", {})).text, /800.600/);
  for (const words of [["share"], ["down"], ["remove", "computer"]]) await command(...words);
  assert.equal(await command("list"), "");
  await computer.up("--native");
  assert.notEqual(computer.token, token);
  assert.deepEqual(await computer.json("shell", { action: "list" }), []);
  assert.doesNotMatch(await command("list"), /shared/);
});

test("jobs", async (t) => {
  const computer = await Computer.native(t);
  const shell = (/** @type {object} */ args) => computer.json("shell", { ...args });
  const ran = await shell({ command: "cat; echo $A; echo err >&2; exit 3", env: { A: "한" } });
  assert.deepEqual([ran.stdout, ran.stderr, ran.exit_code, ran.state, ran.truncated], ["한\n", "err\n", 3, "failed", false]);
  assert.match((await shell({ command: "no-such-program", args: ["x"] })).error, /cannot start no-such-program/);
  const late = await shell({ command: "yes 한글", timeout: 1 });
  assert.ok(late.state === "timed_out" && late.truncated && late.stdout.length < 8192);

  const flood = await computer.finish(await shell({ action: "start", command: "yes 한 | head -c 8000000" }));
  const piece = await shell({ action: "read", job_id: flood.id, max_output: 6 });
  assert.deepEqual([flood.output_bytes, piece.cursor, piece.output, piece.eof], [8_000_000, 8_000_000 - 4 * 2 ** 20, "한\n", false]);

  for (const pty of [false, true]) {
    const start = { action: "start", command: "test -t 0 && echo terminal; read word; echo got $word; cat", pty, request_id: `${pty}` };
    const job = await shell(start);
    await shell({ action: "write", job_id: job.id, text: "hello\n", eof: true });
    const { output, exit_code } = await computer.finish(job);
    assert.deepEqual([/terminal/.test(output), /got hello/.test(output), exit_code, (await shell(start)).id], [pty, true, 0, job.id]);
    await computer.refused("shell", { ...start, command: "other" }, /another command/);
  }

  const parent = await computer.exec("setsid sleep 600 & echo $!");
  assert.ok(parent.state === "exited" && existsSync(`/proc/${parent.stdout.trim()}`));
  await shell({ action: "cancel", job_id: parent.job_id });
  assert.ok(!existsSync(`/proc/${parent.stdout.trim()}`));

  for (let count = 0; count < 50; count++) await computer.exec("true");
  const busy = await Promise.all(Array.from({ length: 16 }, () => shell({ action: "start", command: "trap '' TERM; sleep 600" })));
  await computer.refused("shell", { command: "true" }, /16 jobs are running/);
  assert.equal((await shell({ action: "cancel", job_id: busy[0].id })).state, "cancelled");
  assert.equal((await shell({ action: "list" })).length, 64);
});

test("files stay in the home, and appear whole or not at all", async (t) => {
  const computer = await Computer.native(t);
  const files = (/** @type {object} */ args) => computer.call("files", { ...args });
  const job = async (/** @type {object} */ args) => computer.finish(JSON.parse((await files(args)).text));
  await files({ action: "put", path: join(computer.home, "a/b.txt"), content: "한\n" });
  await files({ action: "put", path: "a/raw", content: "/wA=", encoding: "base64" });
  await computer.refused("files", { action: "put", path: "a/b.txt", text: "misnamed" }, /needs `content`/);
  assert.equal((await files({ action: "get", path: "~/a/b.txt" })).text, "한\n");
  assert.match((await files({ action: "get", path: "a/raw" })).text, /^encoding=base64\n.*\n\/wA=$/);

  await computer.exec(`ln -s .. up; ln -s ../new dangling; mkfifo pipe; truncate -s 51M big; truncate -s 2G huge
    tar czf good.tgz a; python3 -m zipfile -c good.zip a; tar cf link.tar a up; tar cPf out.tar a ../token
    python3 -c 'import tarfile; i = tarfile.TarInfo("x"); i.size = 2**31; open("bomb.tar", "wb").write(i.tobuf())'; rm huge`);
  for (const path of ["../token", "up/token", "/etc/passwd", "up/new/file"]) {
    for (const action of ["get", "put", "list"]) await computer.refused("files", { action, path, content: "x" }, /outside the home/);
  }
  await computer.refused("files", { action: "put", path: "dangling", content: "x" }, /outside the home/);
  await computer.refused("files", { action: "get", path: "pipe" }, /not a file/);
  await computer.refused("files", { action: "get", path: "big" }, /over 50 MB/);

  for (const path of ["good.tgz", "good.zip"]) {
    assert.equal((await job({ action: "extract", path, destination: `${path}.d` })).exit_code, 0);
    assert.equal((await files({ action: "get", path: `${path}.d/a/b.txt` })).text, "한\n");
  }
  await computer.refused("files", { action: "extract", path: "good.zip", destination: "a" }, /exists/);
  for (const [path, reason] of Object.entries({ "link.tar": /link/, "out.tar": /outside/, "bomb.tar": /1 GiB/, "a/raw": /not a zip/ })) {
    assert.match((await job({ action: "extract", path, destination: "bad/into" })).output, reason);
  }

  const script = "echo ran with $1";
  const sha256 = createHash("sha256").update(script).digest("hex");
  const server = createServer((request, response) => {
    const assets = ["linux-amd64", "linux-arm64"].map((name) => ({ name, browser_download_url: `${base}/script`, digest: `sha256:${sha256}` }));
    if (request.url === "/endless") response.write("start");
    else response.end(request.url === "/repos/o/r/releases/tags/v1" ? JSON.stringify({ assets }) : script);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const base = `http://127.0.0.1:${/** @type {any} */ (server.address()).port}`;
  const release = { action: "download", repo: "o/r", version: "v1", env: { GITHUB_API_URL: base } };
  assert.equal((await job({ action: "run", url: `${base}/script`, sha256, path: "s.sh", args: ["it"] })).output.split("\n")[1], "ran with it");
  assert.match((await job({ ...release, asset: "{os}-{arch}", path: "tool" })).output, new RegExp(sha256));
  assert.match((await job({ ...release, asset: "linux-*", path: "bad/two" })).output, /matches 2/);
  assert.match((await job({ action: "download", url: `${base}/script`, sha256: "00", path: "bad/sum" })).output, /wrong checksum/);
  const [endless] = await Promise.all([computer.json("files", { action: "download", url: `${base}/endless`, path: "bad/cut" }), once(server, "request")]);
  await computer.call("shell", { action: "cancel", job_id: endless.id });
  assert.deepEqual(await readdir(join(computer.home, "bad")), []);
});
