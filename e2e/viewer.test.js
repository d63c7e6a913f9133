/** The viewer, as people use it in real Chromium on a desktop and on a phone, and as its socket enforces. */
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { Site } from "./support/site.js";
import { DESKTOP, Person, PHONE, Socket } from "./support/viewer.js";

const [WIDTH, HEIGHT] = [1280, 800];
const start = async (t) => new Computer(await Site.create(t)).up("--native", "--screen", `${WIDTH}x${HEIGHT}`);
const link = async (computer, ...flags) => JSON.parse(await computer.site.tieline("computer", "open", "--json", ...flags)).viewer;
const picture = async (computer) => (await computer.call("capture", { mode: "image", region: [0, 0, WIDTH, HEIGHT] })).content[0].data;
const appears = (computer, text) => computer.call("wait", { text, timeout: 50 });

/** Waits until the page shows the very pixels of the screen, or nearly. */
async function shows(person, computer, tolerance = 0) {
  for (let looks = 0, distance; (distance = await person.distance("screen", await picture(computer))) > tolerance; looks++) {
    assert.ok(looks < 60, `the page differs from the screen by ${distance}`);
  }
}

/** Korean as an input method makes it: each syllable is composed in steps, and then committed. */
async function composeKorean(page) {
  const devtools = await page.context().newCDPSession(page);
  for (const steps of [["ㅎ", "하"], ["ㄴ", "느", "늘"]]) {
    for (const text of steps) await devtools.send("Input.imeSetComposition", { text, selectionStart: 1, selectionEnd: 1 });
    await devtools.send("Input.insertText", { text: steps.at(-1) });
  }
}

test("a person at a desk", { timeout: 400_000 }, async (t) => {
  const computer = await start(t);
  const form = await computer.form("<b>Form");
  const [name, save] = [await form.widget("Name"), await form.widget("Save")];
  const person = await Person.open(t, await link(computer), DESKTOP);
  const { page } = person;

  await t.test("watches, and a click does nothing", async () => {
    await person.sees("agent at work");
    await shows(person, computer);
    assert.equal(page.url(), `${computer.url}/`);
    await page.mouse.dblclick(...(await person.at(save)));
    await person.sees("Take control first.");
  });

  await t.test("takes control when the agent asks, types, uses both clipboards and hands back", async () => {
    const ask = { action: "ask_person", text: "Please <i>finish</i> this sign-in" };
    assert.deepEqual(await computer.json("state", { ...ask, timeout: 0 }), { state: "waiting", watching: 1, driving: false });
    await person.sees(ask.text);
    await person.press("Take control");
    await person.sees("you're driving");
    await computer.refused("input", { action: "move", x: 1, y: 1 }, /a person has taken control/);
    await computer.refused("browser", { action: "navigate", url: "about:blank" }, /a person has taken control/);

    await page.mouse.click(...(await person.at(name)));
    await page.keyboard.type("user@example.comX");
    await page.keyboard.press("Backspace");
    await composeKorean(page);
    // On a French keyboard a digit needs Shift, and @ needs AltGr.
    const devtools = await page.context().newCDPSession(page);
    await page.keyboard.down("Shift");
    await devtools.send("Input.dispatchKeyEvent", { type: "keyDown", key: "1", code: "Digit1", text: "1", modifiers: 8 });
    await page.keyboard.up("Shift");
    await appears(computer, "user@example.com하늘1");

    await page.keyboard.press("Control+a");
    // The C key of a Russian layout.
    await devtools.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "с", code: "KeyC", modifiers: 2 });
    await person.sees("Copied to this device.");
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "user@example.com하늘1");
    await page.evaluate(() => navigator.clipboard.writeText("pasted 🙂"));
    await page.keyboard.press("Control+v");
    await appears(computer, "pasted 🙂");
    await page.mouse.click(...(await person.at(save)));
    await appears(computer, "Saved 1");
    assert.equal((await form.state()).name, "pasted 🙂");

    const waiting = computer.json("state", { action: "wait_person" });
    await page.keyboard.press("F8");
    await page.keyboard.press("Enter");
    assert.equal((await waiting).state, "done");
    await computer.call("input", { action: "move", x: 1, y: 1 });
  });

  await t.test("follows jobs and calls, as text, and sees the screen as it was", async () => {
    const label = "<img src=x onerror=alert(1)> Build";
    const job = await computer.json("shell", { action: "start", label, command: "printf '\\e[31m<b>red</b>\\e[0m\\n10%%\\r99%%\\n'; read; echo last; exit 3" });
    await person.sees("2 running · 0 done");
    await person.sees("99%");
    await computer.call("shell", { action: "write", job_id: job.id, text: "\n" });
    await person.sees("last");
    await person.sees("1 running · 1 done");
    assert.equal(await page.locator("#output").textContent(), "<b>red</b>\n99%\nlast\n");
    assert.equal(await page.locator("#job-list li").first().textContent(), `✗${label}exit 3`);

    const before = await picture(computer);
    await computer.refused("files", { action: "get", path: "missing.txt" }, /No such file/);
    await person.press("Activity");
    await person.press(/Read missing.txt.*No such file/);
    await page.locator("#replay").waitFor();
    await computer.call("windows", { action: "maximize", window_id: "Form" });
    await person.press("Back to live");
    await person.press(/Read missing.txt/);
    await page.locator("#replay").waitFor();
    assert.equal(await person.distance("replay", before), 0);
    await person.press("Back to live");
    await shows(person, computer);
    assert.ok((await person.distance("screen", before)) > 10);
    await computer.call("shell", { action: "show", job_id: form.job.id });
    await page.locator("#job-list [aria-current]").getByText("Form").waitFor();
  });

  await t.test("uploads by a drop and downloads, and a page of the agent's is only saved", async () => {
    await person.press("Files");
    const drop = async () => {
      const dataTransfer = await page.evaluateHandle(() => {
        const data = new globalThis.DataTransfer();
        return data.items.add(new File(["<script>alert(1)</script>"], "<i>보고서.html")), data;
      });
      await page.dispatchEvent("body", "drop", { dataTransfer });
    };
    await drop();
    await person.sees("Uploaded to ~/<i>보고서.html");
    await drop();
    await person.sees("Uploaded to ~/<i>보고서 (1).html");
    await computer.call("files", { action: "put", path: "from the agent.txt", content: "" });
    await person.sees(/^from the agent.txt$/);
    const [download] = await Promise.all([page.waitForEvent("download"), person.press(/Download <i>보고서.html/)]);
    assert.equal(await readFile(await download.path(), "utf8"), "<script>alert(1)</script>");
    assert.equal((await fetch(download.url())).status, 404);

    const { url } = (await computer.route("POST", `/files/download?path=${encodeURIComponent("<i>보고서.html")}`)).body;
    const { headers } = await fetch(`${computer.url}/${url}`);
    assert.deepEqual(["content-type", "content-disposition"].map((name) => headers.get(name).split(";")[0]), ["application/octet-stream", "attachment"]);
    assert.match((await computer.route("PUT", "/files?path=../out", "x")).body.error, /outside the home/);
    assert.deepEqual((await readdir(computer.home)).filter((name) => name.includes("partial")), []);
  });

  await t.test("opens a terminal and the browser, and sees a scroll and a photograph", async () => {
    await person.press("Terminal");
    await appears(computer, "bash");
    await page.keyboard.type("printf '\\e]0;%s\\a' typed-$((6*7)); read\n");
    await appears(computer, "typed-42");
    await person.press(/^Browser/);
    await appears(computer, "Chromium");
    await page.close();
    assert.equal((await computer.json("state", { action: "wait_person" })).state, "free");

    const watcher = await Person.open(t, await link(computer, "--view-only"), DESKTOP);
    await watcher.sees("view only");
    assert.equal(await watcher.page.getByRole("button", { name: "Take control" }).count(), 0);
    const text = "for (let line = 0; line < 300; line++) document.body.innerHTML += `<p>Line ${line * 7919} of a long page`";
    await computer.call("browser", { action: "eval", js: text });
    for (const direction of ["down", "down", "up"]) {
      await computer.call("browser", { action: "scroll", direction });
      await shows(watcher, computer);
    }
    const photo = `document.body.innerHTML = "<canvas width=800 height=400>"; const context = document.querySelector("canvas").getContext("2d");
      for (let x = 0; x < 800; x++) for (let y = 0; y < 400; y++) (context.fillStyle = \`rgb(\${x % 256} \${y % 256} 90)\`), context.fillRect(x, y, 1, 1)`;
    await computer.call("browser", { action: "eval", js: photo });
    await computer.call("browser", { action: "eval", js: "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))" });
    await shows(watcher, computer, 1);
  });
});

test("a person on a phone pinches, taps, types, uploads, and is back after a restart", { timeout: 400_000 }, async (t) => {
  const computer = await start(t);
  const form = await computer.form("Form");
  const [name, save] = [await form.widget("Name"), await form.widget("Save")];
  const person = await Person.open(t, computer.url, PHONE);
  const { page } = person;
  for (const token of ["wrong", await link(computer)]) {
    await page.getByLabel("Token", { exact: true }).fill(token);
    await person.press("Connect");
    await person.sees(token === "wrong" ? "That token is not this computer's." : "agent at work");
  }
  await shows(person, computer);
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), PHONE.viewport.width);

  const devtools = await page.context().newCDPSession(page);
  const touch = (type, ...touchPoints) => devtools.send("Input.dispatchTouchEvent", { type, touchPoints });
  const [[x, y], fitted] = [await person.at(name), await page.locator("#screen").boundingBox()];
  for (const apart of [30, 45, 60]) await touch(apart === 30 ? "touchStart" : "touchMove", { x: x - apart, y, id: 0 }, { x: x + apart, y, id: 1 });
  await touch("touchEnd");
  await person.sees("Fit");
  assert.ok(Math.abs((await page.locator("#screen").boundingBox()).width / fitted.width - 2) < 0.1);

  const asked = computer.json("state", { action: "ask_person", text: "Enter your address" });
  await person.sees("Enter your address");
  await person.press("Take control");
  await person.sees("you're driving");
  await page.touchscreen.tap(...(await person.at(name)));
  await person.press("Keyboard");
  // A soft keyboard sends text and edits, and no keys.
  await page.keyboard.insertText("user@example.comm");
  await page.evaluate("document.execCommand('delete')");
  await composeKorean(page);
  await appears(computer, "user@example.com하늘");
  await page.touchscreen.tap(...(await person.at(save)));
  await appears(computer, "Saved 1");
  assert.equal((await form.state()).name, "user@example.com하늘");
  await person.press("I can't");
  assert.equal((await asked).state, "declined");

  await person.press("Files");
  await page.locator("#picker").setInputFiles({ name: "photo.bin", mimeType: "application/octet-stream", buffer: Buffer.alloc(5 << 20, 7) });
  const [download] = await Promise.all([page.waitForEvent("download"), person.press(/Download photo.bin/)]);
  for (const path of [join(computer.home, "photo.bin"), await download.path()]) assert.ok((await readFile(path)).equals(Buffer.alloc(5 << 20, 7)));

  await computer.site.tieline("computer", "down");
  await person.sees("reconnecting");
  await computer.up("--native", "--port", new URL(computer.url).port, "--screen", `${WIDTH}x${HEIGHT}`);
  await computer.form("Again");
  await person.sees("1 running · 1 done");
  await shows(person, computer);
});

test("the socket lets only the owner drive, lets go of every key, and waits for a slow viewer", { timeout: 200_000 }, async (t) => {
  const computer = await start(t);
  const form = await computer.form("Form");
  const [name, save] = [await form.widget("Name"), await form.widget("Save")];
  const connect = async (token) => {
    const socket = new Socket(computer.url, token);
    t.after(() => socket.socket.close());
    return await socket.next("hello"), socket;
  };
  const click = (socket) => [1, 0].forEach((buttons) => socket.send({ type: "pointer", x: save.x + 5, y: save.y + 5, buttons, keys: [] }));
  assert.equal(await new Socket(computer.url, "wrong").closed, 4401);

  const viewToken = (await link(computer, "--view-only")).split("#")[1];
  const watcher = await connect(viewToken);
  watcher.send({ type: "take" });
  assert.match((await watcher.next("notice")).text, /can only watch/);
  click(watcher);
  for (const path of ["/mcp", "/files", "/view-token"]) {
    assert.equal((await fetch(computer.url + path, { headers: { authorization: `Bearer ${viewToken}` } })).status, 401);
  }

  for (const leave of [(socket) => socket.socket.close(), (socket) => socket.send({ type: "give_back" })]) {
    const owner = await connect(computer.token);
    click(owner);
    assert.match((await owner.next("notice")).text, /Take control first/);
    owner.send({ type: "take" });
    owner.send({ type: "pointer", x: name.x + 5, y: name.y + 5, buttons: 1, keys: ["shift"] });
    await owner.next("people", ({ driver }) => driver === "you");
    leave(owner);
    assert.equal((await computer.json("state", { action: "wait_person" })).state, "free");
    await computer.call("input", { action: "type", text: "a" });
  }
  await computer.call("input", { action: "click", ref: save.ref });
  const { clicks, name: typed } = await form.state();
  assert.deepEqual([clicks, typed], [1, "aa"]);

  // The watcher has acknowledged nothing through all of that.
  watcher.send({ type: "ping" });
  await watcher.next("pong");
  assert.equal(watcher.frames, 2);
});
