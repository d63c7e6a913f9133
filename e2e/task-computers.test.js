/** A task's computer in Podman: what it can reach, when it is there, and what happens when it cannot be. */
import assert from "node:assert/strict";
import { chmod, readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { App } from "./support/app.js";
import { Computer } from "./support/computer.js";
import { Containers } from "./support/containers.js";
import { Site } from "./support/site.js";
import { DESKTOP, Person } from "./support/viewer.js";

const OPTIONS = { timeout: 1_500_000 };
const inside = (/** @type {string} */ command) => `@tool shell ${JSON.stringify({ command, cwd: "workspace" })}\n`;
const HOLD = '@tool state {"action": "ask_person", "text": "Sign in, please."}';

/**
 * @param {import("node:test").TestContext} t
 * @param {string[]} rules
 */
async function setUp(t, ...rules) {
  const site = await Site.create(t);
  const containers = await Containers.create(site);
  await site.allowScripted();
  const allow = (/** @type {string[]} */ ...more) => site.tieline("agent", "allow", site.repo, ...more);
  await allow("--computer", "podman", "--image", containers.image, ...rules);
  const app = new App();
  return { site, containers, allow, app };
}

test("it has only the task's folder and the granted secrets, stops with its task, and comes back with its home", OPTIONS, async (t) => {
  const { site, containers, allow, app } = await setUp(t, "--setup", "echo ran > ~/setup", "--check", "cat ~/setup; echo $GIVEN $OTHER; seq 300000");
  await site.run("tieline", ["secret", "set", "GIVEN"], "the-given-value");
  await site.run("tieline", ["secret", "set", "OTHER"], "the-other-value");
  await allow("--secrets", "GIVEN");
  await app.start(site);

  const facts = `grep -E 'CapBnd|NoNewPrivs' /proc/self/status; cat .git; ls '${site.folder}'; echo x > .git; rm .git; mv .git moved; true`;
  await app.call("host_request", { text: `${inside(`(${facts}) > facts 2>/dev/null; echo $GIVEN; echo kept > ~/note`)}@sh env | grep -c value > seen` });
  const { text, evidence } = await app.next("completed");
  assert.match(text, /\[redacted GIVEN\]/);
  assert.match(evidence.check.output, /299999\n300000\n$/);
  const { event } = (await app.call("host_updates", { cursor: "0", kinds: ["completed"] })).updates[0];
  assert.match((await app.call("host_status", { event })).text, /\nran\n\[redacted GIVEN\]\n1\n2\n[^]*bytes left out/);
  assert.equal(await site.git("show", "tieline/T-001:facts", "tieline/T-001:seen"), "CapBnd:\t0000000000000000\nNoNewPrivs:\t1\n0");
  assert.match(await readFile(join(site.home, "worktrees/T-001/.git"), "utf8"), /^gitdir: /);
  await containers.stopped("T-001");

  // A manifest that the worker broke does not lock it out, and a grant that is taken back is gone at the next turn.
  await app.call("host_followup", { task: "T-001", text: "@sh mkdir .tieline; echo '{' > .tieline/manifest.json" });
  await app.next("completed");
  await containers.stopped("T-001");
  await allow("--secrets", "", "--check", "sleep 600", "--timeout", "2s", "--check-retries", "0");
  await app.call("host_followup", { task: "T-001", text: inside("cat ~/note; echo \"<$GIVEN>\"") });
  assert.match((await app.next("failed")).text, /was stopped after 2s/);
  assert.match(await site.tieline("host", "status", "T-001"), /could not prepare its manifest[^]*kept\\n<>/);

  assert.equal((await containers.list("volume")).length, 1);
  await site.tieline("agent", "prune", "--force");
  assert.deepEqual([await containers.list("container"), await containers.list("network"), await containers.list("volume")], [[], [], []]);
});

test("a crash leaves no computer, a request for the person outlasts it, and tasks share nothing", OPTIONS, async (t) => {
  const { site, containers, app } = await setUp(t);
  await site.tieline("agent", "limits", "--max-computers", "2");
  let hub = await app.start(site);
  await app.call("host_request", { text: `${inside("echo first > ~/mine")}${HOLD}` });
  await app.next("question");
  await hub.kill();
  await containers.stopped("T-001");
  hub = await app.start(site);

  const person = await Person.open(t, await site.tieline("open"), DESKTOP);
  await person.page.getByRole("link", { name: "Take control" }).click();
  await person.sees("Sign in, please.");
  await person.sees("you're driving");
  await person.page.reload();
  await person.sees("waiting for you");
  await app.call("host_request", { text: `second\n${HOLD}` });
  await app.next("question");
  await app.call("host_request", { text: "third" });
  const [waiting] = (await app.call("host_updates", { task: "T-003", cursor: "0", wait: 50 })).updates;
  assert.match(waiting.text, /waiting for a computer/);
  assert.equal(waiting.state, "queued");

  const [first, second] = [await Computer.throughHub(site, hub.url, { task: "T-001" }), await Computer.throughHub(site, hub.url, { task: "T-002" })];
  const known = await containers.podman("container", "inspect", await containers.name("T-001"));
  assert.doesNotMatch(known + (await first.exec("env; cat /proc/*/environ")).stdout, /COMPUTER_TOKEN/);
  await first.call("shell", { action: "start", command: "python3 -m http.server 8000" });
  const address = (await first.exec("hostname -I")).stdout.split(" ")[0];
  assert.match((await first.exec(`curl --retry 20 --retry-connrefused --retry-delay 1 ${address}:8000/mine`)).stdout, /first/);
  assert.equal((await second.exec(`cat ~/mine; curl --max-time 2 ${address}:8000/mine`)).stdout, "");

  await person.press("I can't");
  assert.equal((await app.next("completed")).task, "T-001");
  assert.match(await readFile(join(site.folder, "T-001.log"), "utf8"), /answer.*I can't/);
  assert.equal((await app.next("completed")).task, "T-003");
  await first.refused("shell", { command: "true" }, /T-001 has no computer running/);
  await app.call("host_cancel", { task: "T-002" });
  assert.ok(!(await containers.list("container")).includes(await containers.name("T-002")));
});

test("it runs on for its driver when its task ends, and its viewer says what became of it", OPTIONS, async (t) => {
  const { site, app } = await setUp(t);
  const hub = await app.start(site);
  await app.call("host_request", { text: `${inside("echo own")}${HOLD}` });
  const { question } = await app.next("question");
  const person = await Person.open(t, await site.tieline("open"), DESKTOP);
  await person.page.getByRole("link", { name: "Take control" }).click();
  await person.sees("you're driving");
  await person.press("Activity");
  await person.sees("Run echo own");
  assert.equal(await person.page.locator("#call-list li").count(), 1);

  const computer = await Computer.throughHub(site, hub.url, { task: "T-001" });
  const isDriven = async () => (await computer.json("state", { action: "wait_person", timeout: 0 })).driving;
  let isResting = false;
  const moving = (async () => {
    for (let step = 0; !isResting; step++) await person.page.mouse.move(300 + (step % 2), 300).then(() => person.page.waitForTimeout(200));
  })();
  await app.call("host_answer", { question, choice: "done" });
  await app.next("completed");
  assert.equal(await isDriven(), true);
  isResting = true;
  await moving;
  await person.press("Give it back");
  await person.sees("This task has ended");
  assert.equal(await person.page.locator("#status").textContent(), "task ended");

  await app.call("host_followup", { task: "T-001", text: HOLD });
  await app.next("question");
  await person.sees("waiting for you");
  await person.press("Take control");
  await person.sees("you're driving");
  await app.call("host_cancel", { task: "T-001" });
  assert.equal(await isDriven(), true);
  await site.tieline("token", "rotate", "owner");
  await person.sees("You are signed out.");
  // The page's next socket is refused, and the page finds out why.
  await person.page.waitForResponse((response) => response.request().method() === "HEAD" && response.status() === 401);
  await person.page.waitForEvent("websocket");
  assert.equal(await person.page.locator("#status").textContent(), "signed out");
});

test("with no engine, no image or no memory the task says so, keeps its work and can go on", OPTIONS, async (t) => {
  const { site, containers, allow, app } = await setUp(t);
  await site.write("bin/docker", "#!/bin/sh\nexit 1\n");
  await chmod(join(site.folder, "bin/docker"), 0o755);
  site.env.PATH = `${site.folder}/bin:${site.env.PATH}`;
  await app.start(site);
  await app.call("host_request", { text: `@sh echo work > file\n${HOLD}` });
  await app.next("question");
  await containers.podman("kill", await containers.name("T-001"));
  assert.match((await app.next("failed")).text, /the computer stopped: it was killed/);

  for (const [rules, reason] of /** @type {[string[], RegExp][]} */ ([
    [["--computer", "docker"], /no container engine answers/],
    [["--computer", "podman", "--image", "localhost/missing"], /podman has no image localhost\/missing/],
    [["--image", containers.image, "--secrets", "GONE"], /GONE is granted and not stored/],
  ])) {
    await allow(...rules);
    await app.call("host_followup", { task: "T-001", text: String(rules) });
    assert.match((await app.next("failed")).text, reason);
    await assert.rejects(site.tieline("doctor"), (/** @type {any} */ error) => reason.test(error.stdout));
  }

  // A job that takes all of the memory is killed before the desktop is.
  await allow("--secrets", "", "--memory", "512m");
  await app.call("host_followup", { task: "T-001", text: inside("python3 -c 'bytearray(1 << 30)'") });
  const { text, evidence } = await app.next("completed");
  assert.match(text, /"exit_code":137|"signal":9/);
  assert.deepEqual(evidence.files, ["file"]);
  assert.doesNotMatch(await site.run("ls", []), /^oom$/m);
});

test("an app drives a computer only with its own scope, and only one that the owner shares", OPTIONS, async (t) => {
  const own = await Computer.native(t);
  const { site } = own;
  await site.run("tieline", ["secret", "set", "KEY"], "a-stored-value");
  const hub = await site.up();
  const plain = await new Computer(site).connect(hub.url, await site.appToken());
  const driver = await Computer.throughHub(site, hub.url, {});
  const listed = async (/** @type {Computer} */ it) => (await it.client.listTools()).tools.map(({ name }) => name).filter((name) => !name.startsWith("bridge__"));
  assert.deepEqual([await listed(plain), await listed(driver)], [[], (await listed(own)).map((name) => `computer__${name}`)]);
  await driver.refused("capture", {}, /no computer is shared/);

  await site.tieline("computer", "share");
  await plain.refused("computer__capture", {}, /needs the scope computer/);
  assert.equal((await driver.call("capture", {})).content[0].mimeType, "image/png");
  assert.equal((await driver.exec("echo $KEY")).stdout, "[redacted KEY]\n");
  await driver.exec("seq 100000 > long");
  assert.match((await driver.call("files", { action: "get", path: "long" })).text, /^1\n[^]{30000,50000}\[cut/);
  await driver.refused("capture", { computer: "other" }, /Shared: computer/);
  assert.match(await site.tieline("audit"), /driver\tcomputer\.use\t.*\tshell\tok/);

  await site.tieline("control", "off");
  await driver.refused("capture", {}, /agent control is off/);
  await site.tieline("control", "on");
  await site.tieline("computer", "down");
  await driver.refused("capture", {}, /is not running/);
  await site.tieline("computer", "share", "--off");
  await driver.refused("capture", {}, /no computer is shared/);
});

/**
 * Stands in for Apple's `container` by way of Podman. It takes only the commands and options in Apple's command reference
 * for 1.2, and its new volumes are empty and root's, as Apple's are.
 */
const APPLES_CONTAINER = `#!/usr/bin/env python3
import json, os, re, subprocess, sys
args = sys.argv[1:]
known = "detach rm interactive name network publish cap-drop ulimit shm-size memory env volume masked-path user entrypoint quiet force".split()
commands = "run|stop|kill|rm|logs|inspect|--version|system status|image (inspect|pull)|network (create|ls|rm)|volume (ls|rm)"
wrong = [arg for arg in args[1:] if re.match("--.", arg) and arg[2:].split("=")[0] not in known or re.search(":z$|::8787|^--volume=/dev", arg)]
if wrong or not re.match(f"({commands})( |$)", " ".join(args)) or args[:3] == ["volume", "rm", "--force"]: sys.exit(f"not Apple's: {args}")
if args[0] in ("system", "--version"): sys.exit()
if args[0] == "inspect":
    [about] = json.loads(subprocess.check_output(["podman", "container", *args]))
    port = int(about["HostConfig"]["PortBindings"]["8787/tcp"][0]["HostPort"])
    sys.exit(print(json.dumps([{"configuration": {"publishedPorts": [{"hostPort": port}]}, "status": {"state": about["State"]["Status"]}}])))
spelled = lambda arg: re.sub("^--masked-path=(.*)", r"--volume=/dev/null:\\1:ro", re.sub("^(--volume=[^/].*)", r"\\1:nocopy", arg))
os.execvp("podman", ["podman", *(spelled(arg) for arg in args if not arg.startswith("--ulimit"))])
`;

test("Apple's container is spoken to in its own words, for a task and for a named computer", OPTIONS, async (t) => {
  const { site, containers, allow, app } = await setUp(t);
  await site.write("bin/container", APPLES_CONTAINER);
  await chmod(join(site.folder, "bin/container"), 0o755);
  site.env.PATH = `${site.folder}/bin:${site.env.PATH}`;
  await allow("--computer", "container");
  await app.start(site);
  await app.call("host_request", { text: inside("touch ~/mine && echo user $(id -u) git $(wc -c < .git)") });
  assert.match((await app.next("completed")).text, /user 1000 git 0/);
  await site.tieline("agent", "prune", "--force");
  assert.deepEqual([await containers.list("container"), await containers.list("network"), await containers.list("volume")], [[], [], []]);

  const named = await new Computer(site).up("--engine", "container", "--image", containers.image);
  site.cleanups.push(() => site.tieline("computer", "remove", "computer"));
  assert.equal((await named.exec("touch ~/mine")).exit_code, 0);
  assert.match(await site.tieline("computer", "list"), /^computer\trunning\tcontainer\t/);
});
