/** A browser on the hub's own machine, which also opens other servers there. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { chromium } from "playwright-core";

import { run, Site } from "./support/site.js";
import { DESKTOP, Person } from "./support/viewer.js";

test("the owner's session reaches no other server on the machine", { timeout: 300_000 }, async (t) => {
  const site = await Site.create(t);
  const hub = await site.up();
  const person = await Person.open(t, await site.tieline("open"), DESKTOP);
  const { page } = person;
  await person.sees("Needs you");
  const privateName = new URL(page.url()).hostname;
  const told = [];
  const devServer = createServer(({ headers }, response) => (told.push(headers), response.end("A dev server"))).listen(0, "127.0.0.1");
  await once(devServer, "listening");
  t.after(() => devServer.close().closeAllConnections());

  await t.test("which gets no cookie, and cannot learn the name that has one", async () => {
    for (const host of ["127.0.0.1", "localhost"]) {
      await page.goto((await site.tieline("open")).replace("127.0.0.1", host));
      await person.sees("Needs you");
      await page.evaluate((address) => globalThis.location.assign(address), `http://${host}:${devServer.address().port}/`);
      await person.sees("A dev server");
      assert.equal(await page.evaluate(() => globalThis.localStorage.length), 0);
    }
    assert.deepEqual(told.filter((headers) => headers.cookie ?? JSON.stringify(headers).includes(privateName)), []);
    for (const path of ["/", "/settings", "/open?handover=guessed"]) {
      const answer = await fetch(`${hub.url}${path}`, { headers: { "user-agent": "Mozilla/5.0" }, redirect: "manual" });
      assert.ok(!`${[...answer.headers]} ${await answer.text()}`.includes(privateName), path);
    }
  });

  await t.test("while links to the hub's plain address lead on", async () => {
    await page.goto(`${hub.url}/settings`);
    await person.sees("signed in by a link");
    assert.equal(page.url(), `http://${privateName}:${new URL(hub.url).port}/settings`);
  });

  await t.test("and a session that every port could read is ended when a browser brings it", async () => {
    const signedIn = await fetch(`${hub.url}/open`, { method: "POST", body: new URLSearchParams({ link: await site.tieline("open") }), redirect: "manual" });
    const [cookie] = signedIn.headers.get("set-cookie").split(";");
    const status = async () => (await fetch(`${hub.url}/settings`, { headers: { cookie } })).status;
    assert.equal(await status(), 200);
    await page.context().addCookies([{ name: "tieline", value: cookie.split("=")[1], url: hub.url }]);
    await page.goto(`${hub.url}/settings`);
    await person.sees("signed in by a link");
    assert.equal(await status(), 401);
  });

  await t.test("and a browser that cannot look that name up is told what to do", async (t) => {
    const executablePath = (await run("which", ["chromium"])).stdout.trim();
    const browser = await chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP *.localhost ~NOTFOUND"] });
    t.after(() => browser.close());
    const other = new Person(await browser.newPage());
    await other.page.goto(await site.tieline("open"));
    await other.sees(`127.0.0.1 ${privateName}`);
  });
});
