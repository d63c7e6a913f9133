/** The whole product at once: a chat's request, Claude Code, a computer in Podman, a person on a phone, and a picture back. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { Containers } from "./support/containers.js";
import { ROOT, Site } from "./support/site.js";
import { Person, PHONE } from "./support/viewer.js";

const OPTIONS = { timeout: 1_500_000 };
const PASSWORD = "correct-horse-battery";
const read = (/** @type {string} */ path) => readFile(join(ROOT, path), "utf8");
/** @type {(tool: string, input: object) => import("./support/model.js").Step} */
const computer = (tool, input) => ({ tool: `mcp__tieline-computer__${tool}`, input });

test("a page that breaks on mobile is fixed, past a sign-in that the person approves on their phone", OPTIONS, async (t) => {
  const site = await Site.create(t);
  const containers = await Containers.create(site);
  await site.commit({
    "index.html": await read("crates/tieline/src/demo/shop/index.html"),
    "check.sh": await read("crates/tieline/src/demo/shop/check.sh"),
    "shop.py": await read("e2e/support/shop.py"),
    ".tieline/manifest.json": JSON.stringify({ hooks: { start: { shop: ["python3", "shop.py", createHash("sha256").update(PASSWORD).digest("hex")] } } }),
  });
  await site.fetchAgent("claude");
  await site.run("tieline", ["secret", "set", "SHOP", "--site", "http://localhost:8000", "--username", "ann"], PASSWORD);
  const check = "test -f /run/.containerenv && sh check.sh";
  await site.tieline("agent", "allow", site.repo, "--computer", "--image", containers.image, "--secrets", "SHOP", "--worker", "claude", "--check", check);

  const file_path = join(site.home, "worktrees/T-001/index.html");
  const ref = (/** @type {string} */ said, /** @type {string} */ name) => new RegExp(`${name}\\W+\\[(e\\d+)\\]`).exec(said)?.[1];
  const model = await useModel(site, [
    {
      when: /The user's answer/,
      steps: [
        computer("wait", { text: "Pay 24.00", timeout: 50 }),
        computer("browser", { action: "resize", size: [390, 560] }),
        computer("browser", { action: "eval", js: "`before: ${document.documentElement.scrollWidth}`" }),
        { tool: "Read", input: { file_path } },
        { tool: "Edit", input: { file_path, old_string: " width: 720px", new_string: " max-width: 720px" } },
        computer("browser", { action: "reload" }),
        { tool: "mcp__tieline-worker__attach", input: { caption: "The checkout on a phone" } },
        { text: "The form now fits." },
      ],
    },
    {
      when: /breaks on mobile/,
      steps: [
        computer("shell", { command: "curl --retry 20 --retry-connrefused --retry-delay 1 localhost:8000" }),
        computer("browser", { action: "navigate", url: "localhost:8000" }),
        (said) => computer("browser", { action: "fill", ref: ref(said, "Password"), secret: "SHOP.password" }),
        (said) => computer("browser", { action: "click_ref", ref: ref(said, "Sign in") }),
        computer("state", { action: "ask_person", text: "Please approve the sign-in." }),
        { text: "I need you to approve the sign-in." },
      ],
    },
  ]);
  const hub = await site.up();
  const app = await new App().connect(hub.mcp, await site.appToken());
  t.after(() => app.client.close());

  await app.call("host_request", { text: "the checkout page breaks on mobile, fix it" });
  const asked = await app.next("question");
  assert.equal(asked.text, "Please approve the sign-in.");
  assert.equal((await fetch(asked.link)).status, 401);

  const person = await Person.open(t, await site.tieline("open"), PHONE);
  const { page } = person;
  await person.sees("Needs you at its desktop");
  await page.goto(new URL("..", asked.link).href);
  await page.frameLocator("#desktop iframe").locator("#screen[width='1280']").waitFor();
  await page.getByRole("link", { name: "Take control" }).click();
  await page.waitForURL(`**${new URL(asked.link).pathname}`);
  await person.sees("Please approve the sign-in.");
  assert.match(await page.title(), /^● Needs you · T-001's desktop on /);
  await page.locator("#screen[width='1280']").waitFor();
  await person.sees("you're driving");
  await page.touchscreen.tap(...(await person.at({ x: 640, y: 450 })));
  await person.press("Give it back");

  const { text, evidence } = await app.next("completed");
  assert.match(text, /now fits/);
  assert.deepEqual([evidence.files, evidence.check.passed], [["index.html"], true]);
  assert.match((await app.call("host_diff", { task: "T-001" })).diff, /^\+.*max-width/m);
  const told = await app.result("host_updates", { cursor: "0", kinds: ["completed"] });
  const [picture, ...more] = told.content.filter((/** @type {any} */ block) => block.type === "image");
  assert.deepEqual([picture.mimeType, more], ["image/png", []]);

  await containers.stopped("T-001");

  // The picture has the Pay button, by its colour, inside a phone's width.
  await page.getByRole("link", { name: "Back to the task" }).click();
  const shown = page.getByRole("img", { name: "The checkout on a phone" });
  await shown.scrollIntoViewIfNeeded();
  const button = await shown.evaluate(async (/** @type {HTMLImageElement} */ image) => {
    await image.decode();
    const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new globalThis.OffscreenCanvas(410, 800).getContext("2d"));
    context.drawImage(image, 0, 0);
    return new Uint32Array(context.getImageData(0, 0, 410, 800).data.buffer).filter((pixel) => pixel === 0xff5c6926).length;
  });
  assert.ok(button > 2000, `${button} pixels`);
  const served = await shown.evaluate(async (/** @type {HTMLImageElement} */ image) => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]);
  assert.ok(Buffer.from(served).equals(Buffer.from(picture.data, "base64")), "the page and the app have the same picture");
  assert.equal(await page.locator("#desktop iframe").count(), 0);

  const heard = [...model.heard].join("\n");
  assert.match(heard, /before: 736/);
  assert.match(await site.tieline("audit"), /owner\thost\.answer\tT-001[^]*owner\tdesktop\.take\tT-001/);
  assert.ok(!heard.includes(PASSWORD));
  assert.equal(await site.run("grep", ["-rl", PASSWORD, site.folder]), join(site.home, "secrets.json"));
});

test("the demo shows it, with a container and with none", OPTIONS, async (t) => {
  const site = await Site.create(t);
  const { image } = await Containers.create(site);
  for (const options of [["--image", image], ["native"]]) {
    assert.match(await site.tieline("demo", "--computer", ...options), /Take control[^]*check passed[^]*After: the form fits[^]*\+.*max-width[^]*Landed/);
  }
});
