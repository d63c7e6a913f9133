/** The limits that the computer's docs state, each tried from just above it, with the computer's own memory capped. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { run } from "./support/site.js";
import { Socket } from "./support/viewer.js";
import { Browser, serve } from "./support/web.js";

const MIB = 2 ** 20;

test("just past each limit the computer refuses, and goes on", { timeout: 300_000 }, async (t) => {
  const computer = await Computer.native(t);
  // Only this process: its jobs and its browser are started by another.
  await run("prlimit", ["--pid", String(await computer.pid()), `--data=${1024 * MIB}`]);
  const job = async (/** @type {object} */ args) => (await computer.finish(await computer.json("files", { ...args }))).output;

  await t.test("input", async () => {
    await computer.refused("input", { action: "type", text: "x".repeat(20_001) }, /up to 20000 characters/);
    await computer.refused("input", { action: "paste", text: "x".repeat(MIB + 1) }, /up to 1 MiB/);
    const batch = (/** @type {number} */ length) => ({ action: "batch", steps: Array(length).fill({ action: "move", x: 5, y: 5 }) });
    await computer.refused("input", batch(11), /1 to 10/);
    await computer.call("input", batch(10));
  });

  await t.test("files", async () => {
    await computer.refused("files", { action: "put", path: "big", content: "x".repeat(50 * MIB + 1) }, /up to 50 MB/);
    await computer.exec("mkdir many && cd many && seq 10000 | xargs touch");
    await computer.call("files", { action: "list", path: "many" });
    await computer.exec("touch many/more");
    await computer.refused("files", { action: "list", path: "many" }, /over 10000 entries/);

    await computer.exec(`python3 -c 'import gzip, tarfile; i = tarfile.TarInfo("d"); i.type = tarfile.DIRTYPE
gzip.open("crowded.tgz", "wb").write(i.tobuf() * 100001)'`);
    assert.match(await job({ action: "extract", path: "crowded.tgz", destination: "out" }), /100000 entries/);
    const origin = await serve(t, { "/": (_, response) => void response.writeHead(200, { "content-length": 4096 * MIB + 1 }).write("x") });
    assert.match(await job({ action: "download", url: origin, path: "out" }), /4 GiB/);
    const headers = { authorization: `Bearer ${computer.token}`, "content-length": 4096 * MIB + 1 };
    const upload = request(`${computer.url}/files?path=big`, { method: "PUT", headers });
    upload.write("x");
    assert.match(await text((await once(upload, "response"))[0]), /over 4 GiB/);
    upload.destroy();
    assert.equal((await computer.exec("ls -d out big")).stdout, "");
  });

  await t.test("widgets", async () => {
    const app = `import gi; gi.require_version("Gtk", "3.0"); from gi.repository import Gtk
grid = Gtk.Grid()
for n in range(1501): grid.attach(Gtk.Label(label=f"w{n}"), n % 36, n // 36, 1, 1)
Gtk.Window(title="Crowded", child=grid).show_all(); Gtk.main()`;
    const { id } = await computer.json("shell", { action: "launch", command: "/usr/bin/python3", args: ["-c", app] });
    await computer.call("wait", { text: "Crowded", timeout: 50 });
    const seen = (await computer.call("capture", { window: "Crowded" })).text;
    assert.match(seen, /more than 1500 widgets/);
    assert.match(seen, /"w\d+"/);
    await computer.call("shell", { action: "cancel", job_id: id });
  });

  await t.test("a manifest", async () => {
    const manifest = { action: "manifest", workspace: "app" };
    const save = (/** @type {string} */ content) => computer.call("files", { action: "put", path: "app/.tieline/manifest.json", content });
    await save("{}".padEnd(48 * 1024));
    await computer.call("state", manifest);
    await save("{}".padEnd(48 * 1024 + 1));
    await computer.refused("state", manifest, /48 KiB/);
    await save(JSON.stringify({ packages: Array.from({ length: 129 }, (_, index) => `p${index}`) }));
    await computer.refused("state", { ...manifest, action: "prepare" }, /over 128 packages/);
  });

  await t.test("viewers", async (t) => {
    const sockets = Array.from({ length: 16 }, () => new Socket(computer.url, computer.token));
    t.after(() => sockets.forEach(({ socket }) => socket.close()));
    await Promise.all(sockets.map((socket) => socket.next("hello")));
    assert.equal(await new Socket(computer.url, computer.token).closed, 1013);
  });

  await t.test("the browser", async () => {
    const browser = new Browser(computer);
    const origin = await serve(t, { "/": Array.from({ length: 65 }, (_, index) => `<iframe srcdoc="Inside ${index}"></iframe>`).join("") });
    await browser.open(origin);
    assert.equal((await browser.do("text")).match(/Inside \d+/g).length, 64);
    const { length } = await browser.eval("'x'.repeat(70_000)");
    assert.ok(length > 63_000 && length < 64_200, `${length}`);
    await browser.open("about:blank");
    for (let open = 1; open < 32; open++) await browser.do("tab_new");
    await browser.do("tab_new", {}, /close some/);
  });
});
