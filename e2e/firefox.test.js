/** The dashboard in Debian's Firefox, with a push subscription of Firefox's own, whose messages Firefox itself decrypts. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import puppeteer from "puppeteer-core";
import { WebSocketServer } from "ws";

import { App } from "./support/app.js";
import { servePush } from "./support/push.js";
import { run, Site } from "./support/site.js";
import { certify } from "./support/tls.js";

/** Speaks Firefox's side of Mozilla's push service. */
async function serveFirefox(site, endpoint) {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  site.cleanups.push(() => server.close());
  const subscribed = Promise.withResolvers();
  server.on("connection", (socket) =>
    socket.on("message", (data) => {
      const { messageType, channelID, key } = JSON.parse(data);
      const answer = (fields) => socket.send(JSON.stringify({ messageType, status: 200, ...fields }));
      if (messageType === "hello") answer({ uaid: "0123456789abcdef0123456789abcdef", use_webpush: true });
      if (messageType !== "register") return;
      answer({ channelID, pushEndpoint: endpoint });
      const deliver = (body) => answer({ messageType: "notification", channelID, version: "1", data: body.toString("base64url"), headers: { encoding: "aes128gcm" } });
      subscribed.resolve({ key: key.replace(/=+$/, ""), deliver });
    }),
  );
  return { url: `ws://127.0.0.1:${server.address().port}/`, subscribed: subscribed.promise };
}

test("in Firefox, a task is notified, answered, reviewed in two rounds and landed", { timeout: 300_000 }, async (t) => {
  const site = await Site.create(t);
  await site.allowScripted();
  const service = await servePush(site, await certify(site));
  const mozilla = await serveFirefox(site, `${service.origin}/firefox`);
  await site.write("tieline/config.toml", 'trusted_hosts = ["localhost"]');
  const app = new App();
  await app.start(site);
  const extraPrefsFirefox = {
    "dom.push.serverURL": mozilla.url,
    "dom.push.connection.enabled": true,
    "dom.push.testing.allowInsecureServerURL": true,
    "network.manage-offline-status": false,
    "permissions.default.desktop-notification": 1,
    "alerts.useSystemBackend": false,
  };
  const executablePath = (await run("which", ["firefox-esr"])).stdout.trim();
  const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox, env: site.env, defaultViewport: { width: 500, height: 720 } });
  site.cleanups.unshift(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("dialog", (dialog) => dialog.accept());
  const sees = (words) => page.waitForFunction((wanted) => document.body?.innerText.includes(wanted), {}, words);
  const press = (name) => page.locator(`button::-p-text(${name})`).click();

  await page.goto(await site.tieline("open")).catch(() => {});
  await sees("Needs you");
  const { origin } = new URL(page.url());
  await page.goto(`${origin}/settings`);
  await press("Notify this browser");
  await sees("This browser gets notifications");
  const { key, deliver } = await mozilla.subscribed;

  await app.call("host_request", { text: "Add a file\n@sh echo 'let a = 1;' > file.js\n@ask Which zone?|UTC|Seoul" });
  const { machine } = await app.next("question");
  deliver((await service.next(key)).body);
  const shown = await page.waitForFunction(async () => (await (await navigator.serviceWorker.ready).getNotifications())[0]?.data, { polling: 100 });
  await page.goto(origin + (await shown.jsonValue()));
  await page.type(":target textarea", "For invoices");
  await page.reload();
  await press("Seoul");
  await app.next("completed");
  await sees("For invoices");

  const review = `${origin}/tasks/${machine}/T-001/review`;
  await page.goto(review);
  await page.click(".line > button");
  await page.type("#diff textarea", "Use two\n@sh sed -i s/1/2/ file.js");
  await press("Add to the review");
  await sees("1 comment to send");
  await page.click("#review-bar a");
  await press("Send to the worker");
  await app.next("completed");
  await sees("has newer changes");
  await page.setViewport({ width: 1440, height: 860 });
  await page.goto(review);
  await sees("The line has changed");
  const [removed, added] = await page.$$eval(".line mark", (marks) => marks.map((mark) => ({ text: mark.textContent, top: mark.getBoundingClientRect().top })));
  assert.deepEqual([removed.text, added.text, removed.top], ["1", "2", added.top]);

  await page.setViewport({ width: 500, height: 720 });
  for (const path of ["/tasks", "/new", "/mailbox", "/machines", "/audit", "/start", "/"]) {
    await page.goto(origin + path);
    assert.ok(await page.evaluate(() => document.querySelector("h1") && document.documentElement.scrollWidth <= innerWidth), path);
  }
  await page.click(".pick input");
  await press("Land these");
  await sees("Nothing is waiting on you");
  await app.next("landed");
  assert.equal(await site.git("show", "main:file.js"), "let a = 2;");
  assert.deepEqual(errors, []);
});
