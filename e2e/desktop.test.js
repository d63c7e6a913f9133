/** The computer's screen, hands and windows, on real GTK apps. Effects are checked by what the app itself records. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { Computer } from "./support/computer.js";

/** @param {Buffer} png */
const size = (png) => [png.readUInt32BE(16), png.readUInt32BE(20)];
/** @param {any} result */
const picture = (result) => size(Buffer.from(result.content[0].data, "base64"));

test("text in any script arrives exactly, by typing, pasting and filling", async (t) => {
  const computer = await Computer.native(t);
  const form = await computer.form("Form");
  const [name, notes, agree, save] = await Promise.all(["Name", "Notes", "Agree", "Save"].map(form.widget));
  const input = (/** @type {object} */ args) => computer.call("input", { ...args });

  // More different characters than the keyboard has spare keys.
  const hangul = Array.from({ length: 400 }, (_, index) => String.fromCodePoint(0xac00 + index * 7)).join("");
  const text = `Hello <World> ~|"{}" éÉß Привет 👩‍💻🇰🇷\n\t${hangul} end`;
  await input({ action: "key", combo: "capslock" });
  await input({ action: "type", ref: notes.ref, text });
  assert.match((await input({ action: "fill", ref: name.ref, text: "하늘" })).text, /~ text "Name" .*value="하늘"/);
  await input({ action: "click", ref: agree.ref });
  assert.match((await input({ action: "click", ref: save.ref })).text, /~ label "Saved 1"/);
  assert.deepEqual({ ...(await form.state()), pid: 0 }, { pid: 0, clicks: 1, name: "하늘", notes: text, agreed: true });

  await computer.refused("input", { action: "key", combo: "ctrl+shift+banana" }, /"banana" is not a key/);
  await computer.refused("input", { action: "type", text: "a\u0007" }, /cannot be typed/);
  const steps = [
    { action: "click", ref: name.ref },
    { action: "key", combo: "Ctrl+A" },
    { action: "paste", text: "pasted 🙂" },
    { action: "type", text: " no key is down" },
    { action: "click", ref: save.ref },
    { action: "wait", text: "Saved 2" },
    { action: "click", x: 5000, y: 0 },
    { action: "click", ref: save.ref },
  ];
  const batch = await computer.json("input", { action: "batch", steps });
  assert.deepEqual(batch.steps.map((/** @type {any} */ step) => step.ok), [true, true, true, true, true, true, false]);
  assert.match(batch.steps[6].error, /off the screen/);
  assert.deepEqual([(await form.state()).name, (await form.state()).clicks], ["pasted 🙂 no key is down", 2]);

  // Long enough for GTK to hand it over in pieces.
  const long = "한 line\n".repeat(40_000);
  await input({ action: "fill", ref: notes.ref, text: long });
  await input({ action: "batch", steps: [{ action: "click", ref: notes.ref }, ...["ctrl+a", "ctrl+c"].map((combo) => ({ action: "key", combo }))] });
  assert.ok((await input({ action: "clipboard_read" })).text === long);
});

test("the picture, the tree and the pointer agree", async (t) => {
  const computer = await Computer.native(t);
  const form = await computer.form("Form");
  const [name, level] = await Promise.all(["Name", "Level"].map(form.widget));
  const at = { x: name.x + 20, y: name.y + 10 };
  await computer.call("input", { action: "double_click", ...at });
  assert.deepEqual((await form.state()).press, [1, "2button-press", at.x, at.y]);
  assert.match((await computer.call("input", { action: "right_click", ...at })).text, /\+ menu item "Select All"/);
  await computer.call("input", { action: "key", combo: "esc" });

  const y = level.y + level.height - 16;
  await computer.call("input", { action: "drag", x: level.x + 14, y, x2: level.x + level.width + 50, y2: y });
  assert.equal((await form.state()).level, 100);
  await computer.call("input", { action: "scroll", x: level.x + 100, y, direction: "down", clicks: 2 });
  assert.ok((await form.state()).level < 100);

  await computer.call("input", { action: "move", x: 1, y: 1, settle_ms: 2000 });
  const whole = await computer.call("capture", {});
  assert.deepEqual([picture(whole), whole.structuredContent.scale], [[1280, 720], 1.5]);
  const again = await computer.call("capture", { if_changed: true, mode: "image" });
  assert.ok(/unchanged/.test(again.text) && again.content.length === 1, again.text);
  assert.match((await computer.call("input", { action: "move", x: 2, y: 2 })).text, /unchanged|no widget/);

  const [window] = await computer.json("windows", { action: "list" });
  assert.deepEqual(picture(await computer.call("capture", { window: window.id })), window.bounds.slice(2));
  const region = await computer.call("capture", { region: [name.x, name.y, name.width, name.height] });
  assert.ok(/"Name"/.test(region.text) && !/"Save"/.test(region.text) && picture(region)[0] === name.width);
  assert.deepEqual(size(await readFile((await computer.call("capture", { mode: "png", path: "shot.png" })).text)), [1920, 1080]);
  await computer.refused("capture", { region: [1900, 0, 100, 100] }, /not all on the screen/);
  await computer.refused("capture", { mode: "png", path: "../shot.png" }, /outside the home/);
});

test("windows are arranged and checked, and a frozen or closed one is said to be", async (t) => {
  const computer = await Computer.native(t);
  const [first, second] = [await computer.form("First"), await computer.form("Second")];
  const act = async (/** @type {object} */ args) => {
    const { windows } = await computer.json("windows", { ...args });
    return Object.fromEntries(windows.map((/** @type {any} */ window) => [window.title, window]));
  };
  assert.ok((await act({ action: "maximize", window_id: "Second" })).Second.maximized);

  // The first is now hidden, and a click by ref must not land on the second.
  const save = await first.widget("Save");
  await computer.call("input", { action: "click", ref: save.ref });
  assert.deepEqual([(await first.state()).clicks, (await second.state()).clicks], [1, 0]);
  const tiled = await act({ action: "tile", primary_id: "First", observer_id: "Second" });
  assert.deepEqual([tiled.First.bounds, tiled.Second.bounds], [[16, 16, 1258, 1048], [1290, 16, 614, 1048]]);
  assert.ok((await act({ action: "focus", window_id: tiled.Second.id })).Second.focused);

  process.kill(second.job.pid, "SIGSTOP");
  await computer.call("input", { action: "click", ref: save.ref });
  assert.match((await computer.call("capture", {})).text, /not answering[^]*"Saved 2"/);
  await computer.refused("windows", { action: "close", window_id: "Second" }, /did not close/);
  process.kill(second.job.pid, "SIGCONT");

  assert.ok(!(await act({ action: "close", window_id: "First" })).First);
  assert.equal((await computer.finish(first.job)).exit_code, 0);
  await computer.refused("input", { action: "click", ref: save.ref }, /is gone/);
  await computer.refused("capture", { window: tiled.First.id }, /may have closed/);
  await computer.refused("wait", { text: "Never", timeout: 0.1 }, /did not appear/);
});

test("the guide's examples work", async (t) => {
  const computer = await Computer.native(t);
  const examples = [...(await computer.call("state", { action: "guide" })).text.matchAll(/^ {4}(\w+) (\{.*\})$/gm)];
  assert.ok(examples.length >= 6);
  let [id, said] = ["", ""];
  for (const [, tool, args] of examples) {
    const { structuredContent, text } = await computer.call(tool, JSON.parse(args.replace('"ID"', JSON.stringify(id))));
    [id, said] = [structuredContent?.id ?? id, said + text];
  }
  assert.match(said, /"output":"[^"]*하늘 🙂\\n"/);
  assert.doesNotMatch(said, /not answering/);
});

test("while one holder has control, others read and change nothing", async (t) => {
  const computer = await Computer.native(t);
  const other = await new Computer(computer.site).connect(computer.url, computer.token, { "x-computer-holder": "other" });
  await other.call("state", { action: "control", duration: 600 });
  await computer.refused("input", { action: "move", x: 1, y: 1 }, /"other" has control/);
  await computer.refused("shell", { command: "true" }, /has control/);
  await computer.refused("files", { action: "put", path: "a", content: "" }, /has control/);
  await computer.refused("state", { action: "release" }, /has control/);
  await computer.call("capture", {});
  await other.exec("true");
  await other.call("state", { action: "release" });
  await computer.exec("true");
});
