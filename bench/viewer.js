/**
 * The viewer beside x11vnc with noVNC: on the same display and scenes, in the same headless Chromium, one at a time.
 *
 * Key to pixel is from the page's key event until its canvas has the new character. Bytes are those of the WebSocket
 * messages that the page receives.
 */
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { chromium } from "playwright-core";

import { Computer } from "../e2e/support/computer.js";
import { Person } from "../e2e/support/viewer.js";
import { Cleanups } from "./support/cleanups.js";
import { startComputer } from "./support/computer.js";
import { judge, line, median } from "./support/figures.js";
import { aim, instrument, type, TYPED, XTERM } from "./support/probe.js";
import { onPath, serve } from "./support/processes.js";

const ROUNDS = Number(process.env.BENCH_ROUNDS || 3);
const NOTCHES = 40;
/** x11vnc as it comes, and with its two delays turned down as far as they go. */
const PEERS = { x11vnc: [], "x11vnc, tuned": ["-wait", "1", "-defer", "1", "-nonap"] };
const cleanups = new Cleanups();

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Starts x11vnc and noVNC's proxy, and returns the page's address. */
async function startPeer(own, env, flags) {
  const [vnc, web] = [await freePort(), await freePort()];
  await serve(own, "x11vnc", ["-localhost", "-rfbport", `${vnc}`, "-nopw", "-forever", "-quiet", ...flags], env);
  const proxy = spawn("websockify", ["--web", "/usr/share/novnc", `127.0.0.1:${web}`, `127.0.0.1:${vnc}`], { stdio: "ignore" });
  const exited = once(proxy, "exit");
  own.defer(() => (proxy.kill(), exited));
  const url = `http://127.0.0.1:${web}/vnc_lite.html`;
  while (!(await fetch(url).catch(() => {}))) await sleep(50);
  return url;
}

async function turn(name, { computer, browser, env }) {
  const own = new Cleanups();
  cleanups.defer(() => own.run());
  const xterm = await computer.json("shell", { action: "launch", command: XTERM });
  await computer.call("wait", { text: "Typing" });
  const { bounds } = (await computer.json("windows", { action: "list" }))[0];
  const page = await browser.newPage({ viewport: { width: 1920, height: 1200 } });
  own.defer(() => page.close());
  await page.addInitScript(instrument);
  await page.goto(name in PEERS ? await startPeer(own, env, PEERS[name]) : `${computer.url}/#${computer.token}`);
  const canvas = page.locator("canvas[width='1920']").first();
  const id = await canvas.evaluate((element) => (element.id ||= "canvas"));
  if (name in PEERS) await canvas.focus();
  else await page.getByRole("button", { name: "Take control" }).click();

  /** The bytes that a scene brings, with a second after it for stragglers. */
  const bytesOf = async (scene) => {
    await page.evaluate("probe.bytes = 0");
    await scene();
    await sleep(1000);
    return page.evaluate("probe.bytes");
  };
  await aim(page, bounds);
  let times = [];
  const typing = await bytesOf(async () => (times = await type(page)));
  if (!(name in PEERS)) await page.getByRole("button", { name: "Give it back" }).click();
  await computer.call("state", { action: "wait_person" });
  await computer.call("wait", { text: "Typing" });
  await computer.call("shell", { action: "cancel", job_id: xterm.id });
  await computer.call("browser", { action: "eval", js: "scrollTo(0, 0)" });
  await sleep(1500);

  const scrolling = await bytesOf(() => promisify(execFile)("xdotool", ["mousemove", "900", "600", "click", "--repeat", `${NOTCHES}`, "--delay", "100", "5"], { env }));
  await sleep(4000);
  const idle = await bytesOf(() => sleep(9000));
  const screen = (await computer.call("capture", { mode: "image", region: [0, 0, 1920, 1080] })).content[0].data;
  const distance = await new Person(page).distance(id, screen);
  assert.ok(distance < 3, `${name} does not show the screen: ${distance}`);
  await own.run();
  return { latency: median(times), typing, scrolling, idle };
}

/** An idle line carries only the answers to the pings by which the page notices a stall. */
const IDLE_BYTES = 300;

async function main() {
  const home = await mkdtemp(join(tmpdir(), "tieline-bench-"));
  cleanups.defer(() => rm(home, { recursive: true, force: true, maxRetries: 5 }));
  const { url, token } = await startComputer(cleanups, home);
  const computer = await new Computer({ home }).connect(url, token);
  const [DISPLAY, XAUTHORITY] = (await computer.exec("echo $DISPLAY $XAUTHORITY")).stdout.trim().split(" ");
  // Lines that all differ, as a real page's do.
  const prose = `let seed = 1; const words = ${JSON.stringify(`${TYPED} while a second reader slowly checks every figure in this long report`.split(" "))};
    document.body.innerHTML = Array.from({ length: 200 }, () => "<p>" + Array.from({ length: 90 }, () => words[(seed = (seed * 16807) % 2147483647) % words.length]).join(" ")).join(""); 0`;
  await computer.call("browser", { action: "eval", js: prose });
  const browser = await chromium.launch({ executablePath: onPath("chromium"), handleSIGINT: false, handleSIGTERM: false });
  cleanups.defer(() => browser.close());

  const samples = new Map(["tieline", ...Object.keys(PEERS)].map((name) => [name, []]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, own] of samples) own.push(await turn(name, { computer, browser, env: { PATH: process.env.PATH, DISPLAY, XAUTHORITY } }));
  }
  for (const [measure, what, unit, goal] of [
    ["latency", "key to pixel", "ms", 0.5],
    ["typing", `typing ${TYPED.length} characters`, "B", 1],
    ["scrolling", `scrolling ${NOTCHES} notches`, "B", 1],
    ["idle", "idle for 10 s", "B", IDLE_BYTES],
  ]) {
    const [ours, ...peers] = [...samples].map(([name, own]) => [name, median(own.map((sample) => sample[measure]))]);
    for (const [name, value] of [ours, ...peers]) line(`${what}: ${name}, p50`, value.toFixed(unit === "ms" ? 1 : 0), unit, "");
    if (measure === "idle") judge(`${what}: bytes`, ours[1], goal);
    else for (const [name, value] of peers) judge(`${what}: as a share of ${name}`, ours[1] / value, goal);
  }
}

await main().finally(() => cleanups.run());
