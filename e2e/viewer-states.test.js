/** What the viewer's page says and keeps when things go wrong, or when there is little room. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { Site } from "./support/site.js";
import { Person, PHONE } from "./support/viewer.js";
import { Browser, serve } from "./support/web.js";

const FIELDS = `<style>input { position: fixed; left: 0; width: 100%; height: 20% }</style><input id=upper aria-label=Upper style=top:0><input id=lower aria-label=Lower style=bottom:0>`;
const [UPPER, LOWER] = [{ x: 640, y: 180 }, { x: 640, y: 740 }];

/** A proxy that can hold back all that the computer sends, and keep the connections open. */
async function stallingProxy(t, url) {
  const upstreams = new Set();
  const server = createServer((client) => {
    const upstream = connect(new URL(url).port, "127.0.0.1");
    upstreams.add(upstream);
    upstream.on("data", (bytes) => client.write(bytes));
    client.pipe(upstream);
    for (const socket of [client, upstream]) socket.on("error", () => {}).on("close", () => (client.destroy(), upstream.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (upstreams.forEach((upstream) => upstream.destroy()), server.close()));
  const all = (method) => () => upstreams.forEach((upstream) => upstream[method]());
  return { url: `http://127.0.0.1:${server.address().port}`, stall: all("pause"), resume: all("resume") };
}

test("the viewer on a small phone", { timeout: 400_000 }, async (t) => {
  const computer = await new Computer(await Site.create(t)).up("--native", "--screen", "1280x800");
  const proxy = await stallingProxy(t, computer.url);
  const person = await Person.open(t, `${proxy.url}/#${computer.token}`, { ...PHONE, viewport: { width: 360, height: 560 } });
  const { page } = person;
  const browser = new Browser(computer);
  const devtools = await page.context().newCDPSession(page);
  const ask = async (text) => (await computer.call("state", { action: "ask_person", text, timeout: 0 }), person.sees(text.split("\n")[0]));
  const state = async (timeout) => (await computer.json("state", { action: "wait_person", timeout })).state;
  const take = async () => (await person.press("Take control"), person.sees("you're driving"));

  await t.test("says that the desktop is empty, and that no call has failed", async () => {
    await person.sees("No window is open yet.");
    await browser.open(await serve(t, { "/": FIELDS }));
    await page.locator("#curtain").waitFor({ state: "hidden" });
    await person.press("Activity");
    await page.getByLabel("Failures").check();
    await person.sees("No call has failed.");
  });

  await t.test("stays with the job that was picked, and keeps selected text as output comes", async () => {
    await person.press("Jobs");
    const job = await computer.json("shell", { action: "start", label: "Picked", command: "echo first line; read; echo second line; read" });
    await person.press(/Picked/);
    await person.sees("first line");
    await page.locator("#output").selectText();
    await page.evaluate("getSelection().extend(document.getElementById('output').firstChild, 5)");
    await computer.call("shell", { command: "true", label: "Newer" });
    await computer.call("shell", { action: "write", job_id: job.id, text: "\n" });
    await person.sees("second line");
    assert.equal(await page.evaluate("String(getSelection())"), "first");
    await page.evaluate("getSelection().empty()");
    await computer.call("shell", { command: "echo newest output", label: "Newest" });
    await person.sees("Newest");
    assert.match(await page.locator("#job-list [aria-current]").textContent(), /Picked/);
    await person.press("Follow the newest job");
    await person.sees("newest output");
  });

  await t.test("shows an upload's progress, and goes on after a file that fails", async () => {
    const file = (name) => ({ name, mimeType: "text/plain", buffer: Buffer.alloc(1000) });
    await person.press("Files");
    await page.route("**/files?path=held", async (route) => (await person.sees("0% of 1.0 kB"), await person.sees("waiting"), route.continue()));
    await page.locator("#picker").setInputFiles([file("held"), file("x".repeat(300)), file("after")]);
    await person.sees("Uploaded to ~/after");
    await person.sees(/^x+ was not uploaded: .*too long/);
  });

  await t.test("keeps a long request's lines and room for the desktop, and a double tap does not answer it", async () => {
    const text = `Please sign in.\n1. Open the mail.\n2. ${"Enter the code. ".repeat(100)}`.trim();
    await ask(text);
    assert.equal(await page.locator("#ask-text").innerText(), text);
    assert.ok((await page.locator("#screen").boundingBox()).width > 340);
    const { x, y } = await page.locator("#control").boundingBox();
    // The second tap comes at the worst moment: just as the button has become Give it back.
    await page.locator("#control").evaluate((button) => new globalThis.MutationObserver((_, observer) => (observer.disconnect(), button.click())).observe(button, { childList: true }));
    await page.touchscreen.tap(x + 9, y + 9);
    await person.sees("you're driving");
    assert.deepEqual(await computer.json("state", { action: "wait_person", timeout: 0.3 }), { state: "waiting", watching: 1, driving: true });
  });

  await t.test("delivers a word that is being composed to its own field, and keeps that field above the keyboard", async () => {
    await page.touchscreen.tap(...(await person.at(UPPER)));
    await person.press("Keyboard");
    await devtools.send("Input.imeSetComposition", { text: "hello", selectionStart: 5, selectionEnd: 5 });
    await page.touchscreen.tap(...(await person.at(LOWER)));
    await page.keyboard.insertText("world");
    await computer.call("wait", { text: "world" });
    assert.match(await browser.do("text"), /"Upper" \[e\d+\] value="hello"\n.*"Lower" \[e\d+\] value="world"$/);

    await page.mouse.move(...(await person.at(UPPER)));
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -400);
    await page.keyboard.up("Control");
    await person.sees("Fit");
    await page.setViewportSize({ width: 360, height: 300 });
    await page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))");
    const [stage, [, y]] = [await page.locator("#stage").boundingBox(), await person.at(LOWER)];
    assert.ok(y > stage.y && y < stage.y + stage.height, `${y} is not in ${JSON.stringify(stage)}`);
  });

  await t.test("shows a request that comes while the person drives, and giving back does not answer it", async () => {
    await ask("Another thing");
    await person.press("Give it back");
    await person.sees("The agent still waits for your answer.");
    assert.equal(await state(0.3), "waiting");
    await page.setViewportSize({ width: 360, height: 560 });
    await person.press("I've done it");
    assert.equal(await state(50), "done");
  });

  await t.test("says that its line has stalled, and that control is about to lapse, which a pinch puts off", async () => {
    await take();
    proxy.stall();
    await person.sees("The connection has stalled.");
    assert.equal(await page.locator("#status").textContent(), "no answer");
    proxy.resume();
    await person.sees("Control goes back to the agent in 4 seconds.");
    const fingers = (apart) => [{ x: 180 - apart, y: 200, id: 0 }, { x: 180 + apart, y: 200, id: 1 }];
    for (const [type, touchPoints] of [["touchStart", fingers(30)], ["touchMove", fingers(60)], ["touchEnd", []]]) await devtools.send("Input.dispatchTouchEvent", { type, touchPoints });
    assert.equal(await state(5), "waiting");
    await person.sees("Control went back to the agent, after ten seconds of rest.");
    assert.equal(await state(50), "free");
  });
});
