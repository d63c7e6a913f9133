/** Workspaces, prepared by real Nix in a store of the test's own, and snapshots of the home. */
import assert from "node:assert/strict";
import { existsSync, watch } from "node:fs";
import { mkdir, mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { run, Site } from "./support/site.js";

const SYSTEM = `${process.arch === "arm64" ? "aarch64" : "x86_64"}-linux`;
const SERVER = ["python3", "-m", "http.server", "-b", "127.0.0.1", "$PORT"];
/** Nix code for packages and shells that need only this machine's bash. Bash must end last, as Nix kills a builder that closes its output. */
const MAKERS = `
  make = name: more: derivation ({ inherit name; system = "${SYSTEM}"; builder = "/bin/bash"; outputs = [ "out" ]; } // more);
  program = name: text: make name { inherit text; args = [ "-c" ''
    echo making $name; /bin/mkdir -p $out/bin; printf '#!/bin/bash\\n%s' "$text" > $out/bin/$name; /bin/chmod +x $out/bin/$name; exit'' ]; };
  under = folder: packages: builtins.concatStringsSep ":" (map (it: "\${it}/\${folder}") packages);
  mkShell = given: make "shell" (given // { PATH = under "bin" given.packages; });`;

/**
 * A stand-in for Nixpkgs, with the little of it that the computer uses.
 * @param {string} version
 */
const nixpkgs = (version) => `{ outputs = _: let ${MAKERS} in { legacyPackages.${SYSTEM} = {
  inherit mkShell;
  lib.makeLibraryPath = under "lib";
  hello = program "hello" "echo hello ${version}";
  tools.bye = program "bye" "echo bye";
  mesa = program "mesa" ""; libglvnd = program "libglvnd" "";
  redis = program "redis-server" ''sleep 0.3; touch "''\${@: -1}"; exec sleep 600'';
}; }; }`;

/** @param {import("node:test").TestContext} t */
async function withNix(t) {
  // A store's path can have no space, and the site's has.
  const [site, nix] = [await Site.create(t), await mkdtemp("/tmp/tieline-e2e-nix-")];
  const emptyStore = () => run("sh", ["-c", 'chmod -R u+w "$0"; rm -rf "$0/store" "$0/state"', nix]);
  site.cleanups.push(emptyStore, () => run("rm", ["-r", nix]));
  for (const version of ["1", "2"]) await put(nix, `nixpkgs-${version}/flake.nix`, nixpkgs(version));
  Object.assign(site.env, { NIX_STORE_DIR: `${nix}/store`, NIX_STATE_DIR: `${nix}/state`, NIX_LOG_DIR: `${nix}/log`, NIX_CONF_DIR: nix });
  await put(nix, "nix.conf", `sandbox = false\nbuild-users-group =\nsubstituters =\nflake-registry = ${nix}/registry.json\n`);
  site.env.TIELINE_COMPUTER_NIXPKGS = `path:${nix}/nixpkgs-1`;
  return { computer: await new Computer(site).up("--native"), site, nix, emptyStore };
}

/**
 * @param {string} folder
 * @param {string} path
 * @param {string} text
 */
async function put(folder, path, text) {
  await mkdir(dirname(join(folder, path)), { recursive: true });
  await writeFile(join(folder, path), text);
}

/**
 * Prepares the workspace `app`, and waits for its hooks and services.
 * @param {Computer} computer
 * @param {Record<string, unknown>} [more]
 */
async function prepare(computer, more = {}, phase = "ready") {
  const answer = await computer.json("state", { action: "prepare", workspace: "app", ...more });
  const { activation } = await computer.json("state", { action: "manifest", workspace: "app", timeout: 50 });
  assert.equal(activation.phase, phase, activation.error);
  return { ...answer, ...activation };
}

/**
 * @param {Computer} computer
 * @param {string} command
 */
async function inApp(computer, command, env = {}) {
  const { stdout, stderr } = await computer.json("shell", { command, cwd: "app", env });
  return (stdout + stderr).trim();
}

test("a fresh clone is set up again, and a hook that fails is said to have", async (t) => {
  const computer = await Computer.native(t);
  await computer.refused("state", { action: "prepare", workspace: "app" }, /there is no folder app/);
  const runs = { where: { command: ["sh", "-c", 'echo "$0 $HERE"', "${WORKSPACE}"], env: { HERE: "$WORKSPACE/here" } } };
  const manifest = { hooks: { create: { install: ["mkdir", "deps"] }, start: { watch: ["sh", "-c", "echo oops; exit 1"] } }, runs };
  for (let clone = 0; clone < 2; clone++) {
    await computer.exec("rm -rf app; git init --quiet app");
    const { jobs } = await prepare(computer, { manifest });
    await computer.finish({ id: jobs["start:watch"] });
    assert.equal((await computer.exec("cd app; ls; git status --short")).stdout, "deps\n?? .hotline/\n");
  }
  assert.match((await computer.json("state", { action: "manifest", workspace: "app" })).activation.died["start:watch"], /oops/);
  await computer.refused("state", { action: "prepare", workspace: "app", manifest: { runs: { test: { command: "npm test" } } } }, /list of separate words/);
  await prepare(computer, { manifest: { hooks: { create: { later: ["false"] } } } }, "failed");
  const job = await computer.json("shell", { action: "run", cwd: "app", name: "where" });
  assert.match(job.warning, /"Set up: later" failed/);
  assert.equal((await computer.finish(job)).output, `${computer.home}/app ${computer.home}/app/here\n`);
});

test("a manifest's packages, variables, hooks and services reach jobs, and come back with an empty store", async (t) => {
  const { computer, site, nix, emptyStore } = await withNix(t);
  const manifest = {
    packages: ["hello"],
    platform: ["gl"],
    env: { DATA: "$WORKSPACE/data", PATH: ["bin"] },
    services: { redis: {} },
    hooks: { create: { once: ["sh", "-c", "hello >> log"] }, start: { each: ["sh", "-c", 'test -e "$REDIS_SOCKET" && echo started >> log; sleep 600'] } },
  };
  await put(computer.home, "app/.hotline/manifest.json", `\uFEFF${JSON.stringify(manifest, null, 2).replaceAll("\n", "\r\n")}`);
  assert.match((await computer.finish((await prepare(computer)).job)).output, /making hello[^]*Prepared/);
  const log = (/** @type {number} */ lines) => inApp(computer, `until [ $(wc -l < log) -ge ${lines} ]; do sleep 0.05; done; cat log`);
  assert.equal(await log(2), "hello 1\nstarted");
  assert.equal(await inApp(computer, 'echo "$DATA ${PATH%%:*}"'), `${computer.home}/app/data ${computer.home}/app/bin`);
  assert.match(await inApp(computer, "echo $LD_LIBRARY_PATH $LIBGL_DRIVERS_PATH"), /-libglvnd\/lib:.*-mesa\/lib .*-mesa\/lib\/dri$/);
  assert.equal(await inApp(computer, "grep -acz -e ^LD_ -e ^DATA= /proc/$PPID/environ"), "1", "the keeper loads no library of the job's");
  assert.equal(await inApp(computer, "echo $DATA", { DATA: "mine" }), "mine");
  await computer.exec("mkdir app/deep app2; ln -s app/deep link");
  for (const [cwd, code] of [["app/deep", 0], ["link", 0], ["app2", 127], [".", 127]]) {
    assert.equal((await computer.json("shell", { command: "hello", cwd })).exit_code, code, `in ${cwd}`);
  }

  assert.equal((await prepare(computer)).cached, true);
  assert.match((await prepare(computer, { packages: ["helo"] }, "failed")).error, /no package named 'helo'/);
  assert.equal(await inApp(computer, "hello; grep -c helo .hotline/manifest.json"), "hello 1\n0");
  await inApp(computer, "nix-store --gc");
  assert.equal(await inApp(computer, "hello; cat log"), "hello 1\nhello 1\nstarted");

  // As in a new container of a newer image, with no network.
  await site.tieline("computer", "down");
  await emptyStore();
  await run("mv", [`${nix}/nixpkgs-1`, `${nix}/away`]);
  site.env.TIELINE_COMPUTER_NIXPKGS = `path:${nix}/nixpkgs-2`;
  await computer.up("--native");
  assert.equal(await inApp(computer, "hello"), "hello 1");
  assert.equal(await log(3), "hello 1\nstarted\nstarted");
  await run("mv", [`${nix}/away`, `${nix}/nixpkgs-1`]);
  const { jobs } = (await computer.json("state", { action: "manifest", workspace: "app", timeout: 50 })).activation;
  assert.equal((await prepare(computer, { manifest: { packages: ["tools.bye"], services: { redis: { enable: false } } } })).jobs["service:redis"], undefined);
  assert.equal(await inApp(computer, "hello; bye; grep -c -e hello -e tools.bye .hotline/manifest.json"), "hello 1\nbye\n3");
  assert.equal((await computer.json("shell", { action: "status", job_id: jobs["service:redis"] })).state, "cancelled");
  await prepare(computer, { upgrade: true });
  assert.equal(await inApp(computer, "hello"), "hello 2");
});

test("a project's flake is prepared without secrets, and its lock changes only when asked", async (t) => {
  const { computer, nix } = await withNix(t);
  assert.ok((await computer.route("PUT", "/secrets", { API_KEY: { kind: "variable", value: "a-long-secret" } })).status < 300);
  const flake = (version = "1") => `{ inputs.pkgs.url = "path:${nix}/nixpkgs-${version}"; outputs = { self, pkgs }: with pkgs.legacyPackages.${SYSTEM}; {
    devShells.${SYSTEM} = { default = mkShell { packages = [ tools.bye ]; };
      dev = mkShell { packages = [ hello ]; shellHook = ''echo entering; export SEEN="[$API_KEY] 한\nline"''; }; }; }; }`;
  await put(computer.home, "app/flake.nix", flake());
  await inApp(computer, "git init --quiet");
  await prepare(computer);
  assert.equal(await inApp(computer, "bye"), "bye");
  assert.match((await computer.finish((await prepare(computer, { flake: ".#dev" })).job)).output, /entering/);
  assert.equal(await inApp(computer, 'hello; echo "$SEEN" ${#API_KEY}; mktemp --dry-run | grep -c nix'), "hello 1\n[] 한\nline 13\n0");
  await assert.rejects(run("grep", ["--recursive", "a-long-secret", computer.home]), { code: 1 });

  const lock = await inApp(computer, "cat flake.lock");
  await put(computer.home, "app/flake.nix", flake("2"));
  assert.match((await prepare(computer, {}, "failed")).error, /prepare with `upgrade`/);
  assert.equal(await inApp(computer, "hello; cat flake.lock"), `hello 1\n${lock}`);
  await prepare(computer, { upgrade: true });
  assert.equal(await inApp(computer, "hello; grep -c nixpkgs-2 flake.lock; ls -A"), "hello 2\n2\n.git\nflake.lock\nflake.nix");
});

test("a bad manifest is refused with its line and name", async (t) => {
  const computer = await Computer.native(t);
  const refused = (/** @type {object} */ more, /** @type {RegExp} */ reason) => computer.refused("state", { action: "prepare", workspace: "app", ...more }, reason);
  await computer.exec("mkdir app");
  await refused({}, /give `packages`, `flake` or `manifest`/);
  await refused({ workspace: "/etc" }, /outside the home/);
  for (const name of ["a; b", "${x}", "(import ./x)", "a..b", "--impure", ""]) await refused({ packages: [name] }, /is not a package's name/);
  await refused({ packages: Array.from({ length: 129 }, (_, index) => `p${index}`) }, /over 128/);
  await refused({ packages: ["a"], flake: "." }, /keep one or the others/);
  await refused({ flake: "github:a/b" }, /`flake` is a folder in the home/);
  await refused({ manifest: { env: { PATH: "/bin" } } }, /list of folders/);
  await refused({ manifest: { services: { mysql: {} } } }, /"mysql" is not one of \[postgres, redis\]/);
  await refused({ manifest: { runs: { a: { command: ["ls"], cwd: ".." } } } }, /runs\.a\.cwd.*not a folder in the workspace/);
  await put(computer.home, "app/.tieline/manifest.json", '{\r\n  "runs": {\r\n    "web": { "comand": ["ls"] }\r\n  }\r\n}');
  await refused({}, /\.tieline\/manifest\.json.*runs\.web.*`comand`, expected one of `command`.*line 3/);
  await put(computer.home, "app/.tieline/manifest.json", '{ "hooks": { "create": { "install": ["sh", "-c", "echo no luck; exit 3"] } } }');
  assert.match((await prepare(computer, {}, "failed")).error, /Set up: install[^]*no luck/);
  assert.ok("gtk" in (await computer.json("state", { action: "catalog" })).platforms);
});

test("a run answers with its URL, its window or its last output", async (t) => {
  const computer = await Computer.native(t);
  const runs = {
    test: { command: ["printf", "%s|", "a b"] },
    web: { command: SERVER, kind: "web", cwd: ".hotline" },
    slow: { command: ["sh", "-c", `echo warming; read go; exec ${SERVER.join(" ")}`], kind: "web" },
    dies: { command: ["sh", "-c", "printf '1%%\\r\\033[31mno database\\033[0m\\n' >&2; exit 3"], kind: "web" },
    app: { command: ["sh", "-c", "read go; zenity --info --title=Mine"], kind: "desktop" },
    plain: { command: ["xterm", "-T", "Plain"], kind: "desktop" },
  };
  const named = (/** @type {string} */ name, more = {}) => ({ action: "run", cwd: "app", name, ...more });
  await computer.refused("shell", named("web", { cwd: "." }), /no prepared workspace/);
  await prepare(computer, { manifest: { runs } });
  await computer.refused("shell", named("wbe"), /"wbe" is not one of \[app, dies/);
  assert.equal((await computer.finish(await computer.json("shell", named("test", { args: ["$HOME"] })))).output, "a b|$HOME|");
  await computer.refused("shell", named("dies"), /ended before it listened.*"exit_code":3.*\nno database$/);

  const web = await computer.json("shell", named("web", { request_id: "one" }));
  assert.deepEqual(Object.keys((await (await fetch(`${web.url}/manifest.json`)).json()).runs).sort(), Object.keys(runs).sort());
  assert.equal((await computer.json("shell", named("web", { request_id: "one" }))).url, web.url);
  await computer.refused("shell", named("web", { env: { PORT: new URL(web.url).port } }), /is taken/);
  const slow = await computer.json("shell", named("slow", { wait_ms: 1500 }));
  assert.deepEqual([slow.ready, slow.output_tail], [false, "warming"]);
  await computer.call("shell", { action: "write", job_id: slow.job_id, text: "\n" });
  assert.ok((await fetch((await computer.json("shell", { action: "ready", job_id: slow.job_id })).url)).ok);

  const { job_id } = await computer.json("shell", named("app", { wait_ms: 0 }));
  assert.equal((await computer.call("shell", named("plain"))).structuredContent.window.title, "Plain");
  assert.equal((await computer.json("shell", { action: "ready", job_id, wait_ms: 0 })).ready, false, "another job's window is not its own");
  await computer.call("shell", { action: "write", job_id, text: "\n" });
  const { structuredContent, content } = await computer.call("shell", { action: "ready", job_id });
  assert.deepEqual([structuredContent.window.title, content[1].mimeType], ["Mine", "image/png"]);

  await put(computer.home, "app/.hotline/manifest.json", JSON.stringify({ runs, env: { A: "b" } }));
  await computer.refused("shell", named("test"), /has changed since it was prepared/);
});

test("a snapshot brings back files, links, modes and the browser's profile, and keeps what it replaces", async (t) => {
  const computer = await Computer.native(t);
  const snapshot = (/** @type {string} */ verb, /** @type {string} */ name) => computer.json("state", { action: `snapshot_${verb}`, name });
  await prepare(computer, { manifest: { env: { AGE: "old" }, runs: { web: { command: SERVER, kind: "web" } } } });
  const visit = async (/** @type {string} */ js, env = {}) => {
    const { url } = await computer.json("shell", { action: "run", cwd: "app", name: "web", env });
    await computer.call("browser", { action: "navigate", url });
    return { PORT: new URL(url).port, said: (await computer.call("browser", { action: "eval", js })).text };
  };
  const { PORT } = await visit("document.cookie = 'age=old'; localStorage.age = 'old'");
  await computer.exec("mkdir -p data/empty; echo old > data/file; ln data/file ./-hard; ln -s /etc/passwd link; mkfifo pipe; chmod 500 data; touch -d 2001-02-03 data/file");
  const look = async () => (await computer.exec("stat -c '%N %F %a %h %y' data/* link pipe ./-hard; stat -c %a data; cat data/file; ls")).stdout;
  const before = await look();
  await snapshot("save", "one");
  assert.ok((await snapshot("save", "one")).size_mb > 0);

  await computer.call("browser", { action: "navigate", url: `http://localhost:${PORT}` });
  await computer.call("browser", { action: "eval", js: "document.cookie = 'age=new'; localStorage.age = 'new'" });
  await computer.exec("echo new > data/file; rm link; echo precious > later");
  await prepare(computer, { manifest: { env: { AGE: "new" } } });
  const [after, job] = [await look(), await computer.json("shell", { action: "start", command: "sleep 600" })];
  const { previous } = await snapshot("load", "one");
  assert.equal(await look(), before);
  assert.equal(await inApp(computer, "echo $AGE"), "old");
  assert.equal((await computer.finish(job)).state, "cancelled");
  assert.equal((await visit("document.cookie + ' ' + localStorage.age", { PORT })).said, "age=old old");

  await snapshot("load", previous);
  assert.equal(await look(), after);
  for (const { name } of await snapshot("list", "")) assert.equal((await snapshot("delete", name)).deleted, true);
  assert.equal((await computer.exec("find .tieline-computer -name later -o -name file")).stdout, "");
  await computer.refused("state", { action: "snapshot_load", name: "one" }, /there is no snapshot "one"/);
  await computer.refused("state", { action: "snapshot_delete", name: "../jobs" }, /letters, digits/);
});

test("a restore that is killed at any step loses nothing", { timeout: 300_000 }, async (t) => {
  const computer = await Computer.native(t);
  const own = join(computer.home, ".tieline-computer");
  // Many entries at the top make the swap long enough to be hit.
  const fill = (/** @type {string} */ word) => computer.exec(`rm -f f*; for n in {1..1500}; do echo ${word} > f$n; done; echo ${word} > f-${word}`);
  const words = async (/** @type {string} */ folder) => (await run("sh", ["-c", "cat f* | sort | uniq -c"], { cwd: folder })).stdout.trim();
  await fill("saved");
  await computer.call("state", { action: "snapshot_save", name: "one" });
  await mkdir(join(own, "restore"));

  const cutAt = new Set();
  /** @type {[string, string][]} The computer is killed when that name appears in that folder, or leaves it. */
  const moments = [[own, "scratch"], [`${own}/restore`, "copied"], [`${own}/restore`, "decided"], [computer.home, "f700"], [`${own}/restore`, "incoming"], [computer.home, "f-saved"]];
  for (const [round, [folder, name]] of moments.entries()) {
    await fill(`round${round}`);
    const pid = await computer.pid();
    await new Promise((resolve) => {
      const watcher = watch(folder, (_, changed) => changed === name && (watcher.close(), resolve(process.kill(pid, "SIGKILL"))));
      computer.call("state", { action: "snapshot_load", name: "one" }).catch(() => {});
    });
    await run("flock", [join(computer.site.home, "computers/computer/log"), "true"]);
    const left = await readdir(join(own, "restore"));
    for (const step of left) cutAt.add(step);
    await computer.up("--native");

    const kept = (await computer.json("state", { action: "snapshot_list" })).map((/** @type {any} */ it) => it.name).slice(0, -1);
    const isRestored = existsSync(join(computer.home, "f-saved"));
    if (left.includes("old")) assert.ok(isRestored, `killed at ${name}`);
    if (isRestored) assert.equal(await words(computer.home), "1501 saved");
    assert.equal(await words(isRestored ? join(own, "snapshots", kept.at(-1), "home") : computer.home), `1501 round${round}`);
    assert.deepEqual(await readdir(join(own, "restore")), []);
    cutAt.add(isRestored ? "finished" : "dropped");
    const { label, output } = await computer.finish((await computer.json("shell", { action: "list" }))[0]);
    assert.ok(!existsSync(join(own, "scratch")), `killed at ${name}; ${label}: ${output}`);
  }
  for (const step of ["decided", "incoming", "finished", "dropped"]) assert.ok(cutAt.has(step), `no kill left ${step}: ${[...cutAt]}`);
  assert.equal(await readFile(join(own, "snapshots/one/home/f1"), "utf8"), "saved\n");
});
