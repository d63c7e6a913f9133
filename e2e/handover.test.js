/** Control as it passes between the agent and a person, and what the viewer is told of the agent's calls. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir } from "node:fs/promises";
import { request } from "node:http";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { Socket } from "./support/viewer.js";
import { Browser, serve } from "./support/web.js";

/** Each key takes the page a while, and the tenth tells the test. */
const FORM = `<input id=first aria-label=First><input id=second type=password aria-label=Second style="position:fixed;left:0;top:50%;width:100%;height:50%">
  <button id=send disabled onclick="sent = true">Send</button><script>
    sent = false;
    first.oninput = () => { for (const end = performance.now() + 2; performance.now() < end; ); if (first.value.length === 10) fetch("/begun"); };
  </script>`;

test("handing over", { timeout: 400_000 }, async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  const connect = async () => {
    const socket = new Socket(computer.url, computer.token);
    t.after(() => socket.socket.close());
    return await socket.next("hello"), socket;
  };
  let person = await connect();
  const take = () => (person.send({ type: "take" }), person.next("people", ({ driver }) => driver === "you"));
  const giveBack = () => (person.send({ type: "give_back" }), person.next("people", ({ driver }) => driver === null));
  const clickSecond = () => [1, 0].forEach((buttons) => person.send({ type: "pointer", x: 900, y: 900, buttons, keys: [] }));
  const firstLength = async () => /"First" \[e\d+\] value="(.*)"/.exec(await browser.do("text"))[1].length;
  const openForm = async () => {
    const begun = Promise.withResolvers();
    await browser.open(await serve(t, { "/": FORM, "/begun": () => (begun.resolve(), {}) }));
    return { begun: begun.promise };
  };

  for (const tool of ["browser", "input"]) {
    await t.test(`stops a \`${tool} type\` that is under way, which says how far it got`, async () => {
      const { begun } = await openForm();
      await browser.click("First");
      const typing = computer.call(tool, { action: "type", text: "a".repeat(1000) }, true);
      await begun;
      await take();
      const arrived = await firstLength();
      clickSecond();
      assert.match((await typing).text, new RegExp(`^${arrived} of 1000 characters were typed: a person has taken control`));
      await giveBack();
      assert.equal(await browser.eval("[first.value.length, second.value, document.activeElement.id]"), `[${arrived},"","second"]`);
    });
  }

  await t.test("stops a click that is waiting and the rest of a batch, even if control has come back by then", async () => {
    await openForm();
    const steps = [{ action: "fill", ref: browser.refs.get("First"), text: "filled" }, { action: "click_ref", ref: browser.refs.get("Send") }];
    const clicking = browser.do("batch", { steps }, /^1 steps were done.*a person has taken control/);
    await computer.call("wait", { text: "filled" });
    await take();
    await giveBack();
    await clicking;
    assert.equal(await browser.eval("send.disabled = false; sent"), "false");
  });

  await t.test("leaves the agent nothing that the person pasted, copied or typed as a password", async () => {
    await openForm();
    await computer.call("input", { action: "clipboard_write", text: "the agent's own" });
    await take();
    clickSecond();
    person.send({ type: "paste", text: "pass\"word" });
    person.send({ type: "text", text: "-비밀" });
    await computer.call("wait", { text: "••••" });
    await computer.refused("input", { action: "clipboard_read" }, /clipboard was not read/);
    await giveBack();
    assert.equal((await computer.call("input", { action: "clipboard_read" })).text, "the agent's own");
    assert.equal(await browser.eval("second.type = 'text'; [second.value, second.value.length]"), '["[redacted: the person typed it]",12]');
    assert.match(await browser.do("text"), /"Second" \[e\d+\] value="\[redacted: the person typed it\]"/);
  });

  await t.test("lists a call whose work failed as a failure", async () => {
    const missing = `${await serve(t, {})}/missing`;
    const calls = [
      ["shell", { command: "echo broken; exit 3" }, /^exit 3: broken$/],
      ["shell", { action: "launch", command: "no-such-program", args: ["x"] }, /no-such-program/],
      ["shell", { command: "sleep 60", timeout: 0.1 }, /^timed out/],
      ["input", { action: "batch", steps: [{ action: "move", x: 1, y: 1 }, { action: "click" }], capture_on_error: false, capture_after: "none" }, /^step 2: this action needs/],
      ["files", { action: "download", url: missing, path: "missing" }, /404/],
    ];
    for (const [tool, args, failure] of calls) {
      person.messages.length = 0;
      await computer.call(tool, args);
      await person.next("activity", ({ calls }) => calls.some(({ error }) => failure.test(error)));
    }
    await computer.exec("true");
    await person.next("activity", ({ calls }) => calls.some(({ what, error, job_state }) => what === "Run true" && error === null && job_state === "exited"));
  });

  await t.test("has a tray, and the commands for a terminal", async () => {
    const app = `import gi; gi.require_version("Gtk", "3.0"); from gi.repository import Gtk
icon = Gtk.StatusIcon(icon_name="dialog-information", title="Sync")
icon.connect("notify::embedded", lambda *_: Gtk.Window(title=f"Embedded {icon.is_embedded()}").show())
icon.connect("activate", lambda *_: Gtk.Window(title="Activated").show())
Gtk.main()`;
    const job = await computer.json("shell", { action: "launch", command: "/usr/bin/python3", args: ["-c", app] });
    await computer.call("wait", { text: "Embedded True", timeout: 50 });
    const [x, y] = /\ntray icon "Sync" at (\d+),(\d+) 32x32/.exec((await computer.call("capture", {})).text).slice(1).map(Number);
    await computer.call("input", { action: "click", x: x + 16, y: y + 16 });
    await computer.call("wait", { text: "Activated", timeout: 50 });
    await computer.call("shell", { action: "cancel", job_id: job.id });

    assert.match((await computer.exec("tieline-computer packages")).stdout, /\bnodejs\b/);
    await computer.call("files", { action: "put", path: "app/.tieline/manifest.json", content: '{"env": {"GREETING": "prepared"}}' });
    assert.match((await computer.exec("cd app && hotline-computer prepare")).stdout, /app is ready/);
    assert.match((await computer.exec("tieline-computer open nowhere")).stderr, /there is no folder nowhere/);
    assert.equal((await computer.exec("tieline-computer open app")).exit_code, 0);
    await computer.call("wait", { text: "bash", timeout: 50 });
    await computer.call("input", { action: "type", text: "printf '\\e]0;%s\\a' $GREETING-${PWD##*/}-$HISTFILE; read\n" });
    await computer.call("wait", { text: "prepared-app-/dev/null", timeout: 50 });
    assert.doesNotMatch((await computer.call("capture", {})).text, /tray icon/);
  });

  await t.test("takes an answer only for the open request, which outlasts a kill, as the port does and half an upload does not", async () => {
    const ask = async (text) => (await computer.call("state", { action: "ask_person", text, timeout: 0 }), (await person.next("people", ({ ask }) => ask === text)).ask_id);
    const [older, newer] = [await ask("First"), await ask("Second")];
    person.send({ type: "give_back", outcome: "done", request: older });
    assert.match((await person.next("notice")).text, /no longer open/);

    const upload = request(`${computer.url}/files?path=app/large`, { method: "PUT", headers: { authorization: `Bearer ${computer.token}`, "content-length": 1e9 } });
    const broken = once(upload, "error");
    // The sockets between hold far less than this, so the file has been begun once it is written.
    await new Promise((resolve) => upload.write(Buffer.alloc(32 << 20), resolve));
    assert.equal((await readdir(`${computer.home}/app`)).length, 2);
    await computer.exec("ln -s ~/app absolute; ln -s app relative");
    const list = async (path) => (await computer.route("GET", `/files?path=${path}`)).body.entries;
    assert.deepEqual((await list("")).filter(({ name }) => /^(absolute|relative)$/.test(name)).map(({ is_dir }) => is_dir), [true, true]);
    assert.deepEqual((await list("absolute")).map(({ name }) => name), [".tieline"]);

    const { url } = computer;
    await computer.kill();
    await broken;
    assert.equal(JSON.parse(await computer.site.tieline("computer", "up", "--json")).url, url);
    assert.deepEqual(await readdir(`${computer.home}/app`), [".tieline"]);
    assert.equal((await computer.json("state", { action: "wait_person", timeout: 0 })).state, "waiting");
    person = await connect();
    person.send({ type: "give_back", outcome: "declined", request: newer });
    assert.equal((await computer.json("state", { action: "wait_person" })).state, "declined");
  });
});
