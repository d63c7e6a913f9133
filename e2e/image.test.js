/** The image: built with Podman, started with the hardening flags, and driven through its published port. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { Site } from "./support/site.js";

test("the image runs a desktop with no root, and its home outlasts it", { timeout: 1_500_000 }, async (t) => {
  const { CONTAINERS_CONF, TIELINE_TEST_BASE } = process.env;
  assert.ok(CONTAINERS_CONF && TIELINE_TEST_BASE, "this test needs a base image; run it through scripts/test");
  const site = await Site.create(t);
  Object.assign(site.env, { CONTAINERS_CONF, HOME: process.env.HOME });
  const up = (/** @type {string[]} */ ...more) => new Computer(site).up("--engine", "podman", "--base", TIELINE_TEST_BASE, ...more);
  let computer = await up();
  const [, name] = /"name":"(.*?)"/.exec(await site.run("cat", [`${site.home}/computers/computer/started.json`])) ?? [];
  site.cleanups.push(async () => {
    await site.tieline("computer", "remove", "computer");
    await assert.rejects(site.run("podman", ["volume", "inspect", `${name}-home`]), /no such volume/);
  });

  const facts = await computer.exec(`id -u; cat /proc/1/comm; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; command -v sudo apt apt-get
    find / -xdev -type f -perm /6000 2>/dev/null; cat /proc/*/environ 2>/dev/null | grep -ac COMPUTER_TOKE[N]; fc-list | grep -c -e NotoColorEmoji
    printf kept | secret-tool store --label=a b c`);
  assert.equal(facts.stdout, "1000\ntieline-compute\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n0\n1\n", facts.stderr);

  const asked = await computer.json("shell", { action: "launch", command: "zenity --entry --text='이름?' 2>/dev/null" });
  await computer.call("wait", { text: "이름?", timeout: 50 });
  await computer.call("input", { action: "type", text: "하늘 🙂" });
  const [, ref] = /button "OK" \[(n\d+)\]/.exec((await computer.call("capture", {})).text) ?? [];
  await computer.call("input", { action: "click", ref });
  assert.equal((await computer.finish(asked)).output, "하늘 🙂\n");

  await site.run("tieline", ["secret", "set", "API_KEY"], "a long value");
  await computer.json("shell", { action: "start", command: "echo $API_KEY > index.html; exec python3 -u -m http.server 8000" });
  await computer.exec("curl --retry 20 --retry-connrefused --retry-delay 1 localhost:8000");
  const open = async () => (await computer.call("browser", { action: "navigate", url: "localhost:8000" })).text;
  assert.match(await open(), /"\[redacted API_KEY\]"/);
  await computer.call("browser", { action: "eval", js: "document.cookie = 'kept=yes'" });
  assert.match((await computer.exec("cat /var/lib/tieline-computer/own/*/profile/Default/Preferences")).stderr, /Permission denied/);

  const flake = `{ outputs = _: let system = "${process.arch === "arm64" ? "aarch64" : "x86_64"}-linux";
    make = name: more: derivation ({ inherit name system; builder = "/bin/bash"; outputs = [ "out" ]; } // more);
    tool = make "tool" { args = [ "-c" "/bin/mkdir $out; echo echo from Nix > $out/tool; /bin/chmod +x $out/tool; exit" ]; };
    in { devShells.\${system}.default = make "shell" { PATH = tool; }; }; }`;
  await computer.call("files", { action: "put", path: "app/flake.nix", content: flake });
  await computer.exec("cd app; git init; git add flake.nix; mkfifo untracked");
  const prepared = await computer.finish((await computer.json("state", { action: "prepare", workspace: "app" })).job);
  assert.equal(prepared.exit_code, 0, prepared.output);
  const tool = async () => (await computer.json("shell", { command: "tool; command -v tool", cwd: "app" })).stdout;
  assert.match(await tool(), /^from Nix\n\/nix\/store\//);

  // Unlike root, the agent cannot move or remove a read-only folder as it is.
  await computer.exec("mkdir -p locked/in; echo one > locked/in/file; chmod 555 locked/in locked");
  await computer.call("state", { action: "snapshot_save", name: "first" });
  await computer.exec("echo two > locked/in/file");
  const { previous } = await computer.json("state", { action: "snapshot_load", name: "first" });
  assert.equal((await computer.json("state", { action: "snapshot_delete", name: previous })).deleted, true);
  assert.equal((await computer.exec("cat locked/in/file; stat -c %a locked")).stdout, "one\n555\n");

  // It forks until the container's limit stops it.
  const forks = await computer.json("shell", { command: "while :; do sleep 600 & done", timeout: 5 });
  assert.equal(forks.state, "timed_out");
  assert.equal((await computer.exec("pgrep -c sleep")).stdout, "0\n");

  await site.run("podman", ["stop", name]);
  assert.equal(await site.run("podman", ["inspect", "--format={{.State.ExitCode}}", name]), "0");
  await site.tieline("computer", "down");
  await site.write("app/mine", "before");
  await assert.rejects(site.tieline("computer", "up", "--native"), /has its home where --engine podman keeps it/);
  computer = await up("--workspace", site.repo);
  assert.match(await tool(), /^from Nix\n/);
  assert.ok((await computer.json("shell", { action: "list" })).some((/** @type {any} */ job) => job.label.startsWith("Bring back the packages")));
  assert.deepEqual((await computer.json("state", { action: "snapshot_save", name: "second" })).left_out, ["workspace"]);
  await site.write("app/mine", "after");
  await computer.call("state", { action: "snapshot_load", name: "second" });
  assert.equal((await computer.exec("cat workspace/mine")).stdout, "after");
  assert.equal((await computer.exec("secret-tool lookup b c")).stdout, "kept");
  await computer.json("shell", { action: "start", command: "python3 -m http.server 8000" });
  await computer.exec("curl --retry 20 --retry-connrefused --retry-delay 1 localhost:8000");
  assert.match(await open(), /"\[redacted API_KEY\]"/);
  assert.equal((await computer.call("browser", { action: "eval", js: "document.cookie" })).text, "kept=yes");
});
