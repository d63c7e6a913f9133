/**
 * Web Push, decrypted by the `http_ece` library and shown by the service worker in Chromium. Chromium subscribes only with
 * Google, so the test makes the subscription. `firefox.test.js` has a browser's own.
 */
import assert from "node:assert/strict";
import { createECDH, randomBytes } from "node:crypto";
import { test } from "node:test";

import ece from "http_ece";

import { isInView, isSound, setUp, SMALL_PHONE } from "./support/dashboard.js";
import { servePush } from "./support/push.js";

test("a notification", { timeout: 300_000 }, async (t) => {
  const { site, certificate, app, person, page, origin, work } = await setUp(t, SMALL_PHONE);
  const service = await servePush(site, certificate);
  const [privateKey, authSecret] = [createECDH("prime256v1"), randomBytes(16).toString("base64url")];
  const subscription = { endpoint: `${service.origin}/one`, keys: { p256dh: privateKey.generateKeys("base64url"), auth: authSecret } };
  await page.context().grantPermissions(["notifications"]);
  await page.addInitScript((made) => void (PushManager.prototype.subscribe = async () => ({ toJSON: () => made })), subscription);
  await page.goto(`${origin}/settings`);
  const key = await page.locator("[data-push-key]").getAttribute("data-push-key");
  const next = async () => {
    const push = await service.next(key);
    return { ...push, content: JSON.parse(ece.decrypt(push.body, { version: "aes128gcm", privateKey, authSecret })) };
  };
  await person.press("Notify this browser");
  await person.sees("without the tasks' words");
  await isSound(page);

  await t.test("has none of the task's words, and opens the card that waits", async () => {
    const asked = await work(`Secret plans\n${"@run echo filler\n".repeat(30)}@ask Which merger?|This|That`, "question");
    const { content, headers } = await next();
    assert.deepEqual([content.title, content.body, headers.urgency], [`${asked.task} on ${asked.machine} asks a question`, null, "high"]);
    assert.doesNotMatch(JSON.stringify([content, headers]), /Secret|merger/);

    const devTools = await page.context().newCDPSession(page);
    const registered = new Promise((resolve) => devTools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations }) => registrations[0] && resolve(registrations[0])));
    await devTools.send("ServiceWorker.enable");
    const [worker] = page.context().serviceWorkers();
    // Chromium forgets a notification that is asked for while it is still being shown.
    await worker.evaluate(() => {
      const show = self.registration.showNotification.bind(self.registration);
      self.shown = new Promise((resolve) => (self.registration.showNotification = (...details) => resolve(show(...details))));
    });
    await devTools.send("ServiceWorker.deliverPushMessage", { origin, registrationId: (await registered).registrationId, data: JSON.stringify(content) });
    await worker.evaluate(async (title) => {
      await self.shown;
      const notification = (await self.registration.getNotifications()).find((shown) => shown.title === title);
      const click = new self.NotificationEvent("notificationclick", { notification });
      self.dispatchEvent(Object.assign(click, { waitUntil() {} }));
    }, content.title);
    await isInView(page.locator(".question:target"));
    await person.press("This");
    await app.next("completed");
    await page.locator("#timeline .card").waitFor();
  });

  await t.test("is not sent for what is on screen or has been settled", async () => {
    await page.goto(origin);
    await work("On screen\n@ask Seen?", "question");
    await person.sees("Seen?");
    await page.goto(`${origin}/settings`);
    const answered = await work("Settled\n@ask Quick?", "question");
    await app.call("host_answer", { question: answered.question, text: "Yes" });
    await app.next("completed");
    await app.call("host_discard", { task: answered.task });
    const failed = await work("@exit 1", "failed");
    assert.equal((await next()).content.title, `${failed.task} on ${failed.machine} failed`);
    const stuck = await app.call("host_request", { text: "A sequel", after: [failed.task] });
    assert.equal((await next()).content.title, `${stuck.task} on ${failed.machine} needs you`);
  });

  await t.test("is sent for a page that nobody has touched for minutes, and again if the service is busy", async () => {
    await page.getByLabel("Show a task's words").check();
    await person.press("Save for this browser");
    await person.sees("with the tasks' words");
    await page.goto(origin);
    await page.evaluate(() => {
      const later = Date.now() + 180_000;
      Date.now = () => later;
    });
    service.statuses.push(429);
    const done = await work("Add a file\n@sh touch file\n@say It is there.", "completed");
    const [first, second] = [await next(), await next()];
    assert.deepEqual([second.content.path, second.headers.authorization], [`/tasks/${done.machine}/${done.task}/review`, first.headers.authorization]);
    assert.match(second.content.body, /^Add a file\nIt is there/);
  });

  await t.test("ends when the browser has unsubscribed, or is signed out", async () => {
    await page.goto(`${origin}/settings`);
    service.statuses.push(410);
    await work("@exit 2", "failed");
    await next();
    await person.press("Notify this browser");
    await person.press(/^Test$/);
    assert.match((await next()).content.title, /a test/);
    assert.match(await site.tieline("notify", "list"), /Chrome on Linux/);
    await person.press("Sign out");
    await person.sees("This is a tieline hub");
    assert.doesNotMatch(await site.tieline("notify", "list"), /Chrome/);
  });
});
