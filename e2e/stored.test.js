/**
 * What a release's computer stored opens, whole, in this one.
 *
 * Each archive in `stored/` is a computer as its version left it. `UPDATE_GOLDEN=1` adds this version's if it is missing. None is ever changed.
 */
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { BUILD, run, Site } from "./support/site.js";
import { Browser, serve } from "./support/web.js";

const FOLDER = join(import.meta.dirname, "stored");
const NEWEST = join(FOLDER, `${(await run(join(BUILD, "tieline"), ["--version"])).stdout.trim().split(" ")[1]}.tar.gz`);
const MANIFEST = { env: { GREETING: "안녕" }, hooks: { create: { once: ["sh", "-c", "echo made >> made"] } }, runs: { greet: { command: ["printenv", "GREETING"] } } };

/** @param {import("node:test").TestContext} t */
const shop = (t) =>
  serve(t, {
    "/as": ({ url }, response) => (response.setHeader("set-cookie", `${url?.split("?")[1]}; HttpOnly`), "In"),
    "/": ({ headers }) => `${headers.cookie}`,
  });

/** @param {Computer} computer */
async function prepare(computer, more = {}) {
  await computer.call("state", { action: "prepare", workspace: "app", ...more });
  assert.equal((await computer.json("state", { action: "manifest", workspace: "app", timeout: 50 })).activation.phase, "ready");
}

/**
 * Uses a computer a little in every way, and packs up what that leaves.
 * @param {import("node:test").TestContext} t
 * @param {string} archive
 */
async function store(t, archive) {
  const [site, origin] = [await Site.create(t), await shop(t)];
  // A job's record names the program, whose place in this checkout is nobody else's business.
  await site.run("sh", ["-c", 'mkdir bin && cp "$0/tieline" "$0/tieline-computer" bin', BUILD]);
  site.env.PATH = `${site.folder}/bin:${site.env.PATH}`;
  const computer = await new Computer(site).up("--native");
  const browser = new Browser(computer);
  await computer.exec("mkdir app; echo first > note; ln -s note link; printf kept | secret-tool store --label=a site shop");
  await prepare(computer, { manifest: MANIFEST });
  await computer.call("state", { action: "snapshot_save", name: "first" });
  await computer.finish(await computer.json("shell", { action: "start", command: "echo second | tee note; exit 3", label: "Ended" }));
  await browser.open(`${origin}/as?who=saved`);
  await computer.call("state", { action: "login_save", name: "shop" });
  await browser.open(`${origin}/as?who=latest`);
  await site.run("tieline", ["secret", "set", "KEY"], "a-stored-value");
  await site.tieline("computer", "share");
  await site.tieline("computer", "down");
  await site.run("tar", ["--numeric-owner", "--exclude=.cache", "-czf", archive, "tieline"]);
}

/**
 * Starts the computer that an archive holds, and uses all that it kept.
 * @param {import("node:test").TestContext} t
 * @param {string} archive
 */
async function carryOn(t, archive) {
  const [site, origin] = [await Site.create(t), await shop(t)];
  await site.run("tar", ["--no-same-owner", "-xzf", archive]);
  const token = (await readFile(join(site.home, "computers/computer/token"), "utf8")).trim();
  assert.match(await site.tieline("computer", "list"), /^computer\tstopped\tnative.*shared/);
  const computer = await new Computer(site).up("--native");
  assert.equal(computer.token, token);

  const job = (await computer.json("shell", { action: "list" })).find((/** @type {any} */ job) => job.label === "Ended");
  const { exit_code, output } = await computer.finish(job);
  assert.deepEqual([exit_code, output], [3, "second\n"]);
  assert.equal((await computer.exec('cat link; echo "$KEY"; secret-tool lookup site shop')).stdout, "second\n[redacted KEY]\nkept");

  assert.equal((await computer.json("shell", { command: "printenv GREETING", cwd: "app" })).stdout, "안녕\n");
  await prepare(computer);
  assert.equal((await computer.exec("cat app/made")).stdout, "made\n");

  const browser = new Browser(computer);
  assert.match(await browser.open(origin), /"who=latest"/);
  await computer.call("state", { action: "login_load", name: "shop" });
  assert.match(await browser.open(origin), /"who=saved"/);

  await computer.call("state", { action: "snapshot_load", name: "first" });
  assert.equal((await computer.exec("cat link")).stdout, "first\n");
}

test("what the next release would store opens", async (t) => {
  const archive = join((await Site.create(t)).folder, "next.tar.gz");
  await store(t, archive);
  await carryOn(t, archive);
});

test("what each release stored opens", async (t) => {
  if (process.env.UPDATE_GOLDEN && !existsSync(NEWEST)) await store(t, NEWEST);
  assert.ok(existsSync(NEWEST), "this version has no stored computer; run `UPDATE_GOLDEN=1 scripts/test e2e e2e/stored.test.js`");
  for (const name of readdirSync(FOLDER)) await t.test(name, (t) => carryOn(t, join(FOLDER, name)));
});
