/** The dashboard says only what is so, and keeps in view what its reader has to see. */
import assert from "node:assert/strict";
import { chmod } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { isInView, isSound, setUp, SMALL_PHONE } from "./support/dashboard.js";

test("the dashboard's pages", { timeout: 300_000 }, async (t) => {
  const { site, hub, app, person, page, origin, work, followUp, open, startAgain } = await setUp(t, SMALL_PHONE);
  const badge = page.locator("#heading .badge");
  /** Keeps the page as it is, as on a phone whose connection has stalled. */
  const freeze = async () => {
    const hold = (route) => (route.request().method() === "GET" && route.request().resourceType() === "fetch" ? route.abort() : route.fallback());
    await page.route("**/*", hold);
    return () => page.unroute("**/*", hold);
  };

  await t.test("call a task landed only if it is, and remember that after a follow-up that changes nothing", async () => {
    await open(await work("Only talk", "completed"));
    assert.equal(await badge.innerText(), "No changes");

    const done = await work("Add a file\n@sh echo landed > file", "completed");
    await site.tieline("land", done.task);
    await followUp(done, "Thanks");
    await open(done, "/review");
    assert.equal(await badge.innerText(), "Landed");
    await page.locator("#verdict", { hasText: "Landed on main" }).waitFor();
    await page.locator(".line.add", { hasText: "landed" }).waitFor();
  });

  await t.test("do not call a task with a pull request landed", async () => {
    const url = "https://github.com/me/app/pull/1";
    await site.write("bin/gh", `#!/bin/sh\ncase "$*" in *create*) echo ${url} ;; *view*) echo '{"state": "OPEN"}' ;; *) echo '[]' ;; esac`);
    await chmod(join(site.folder, "bin/gh"), 0o755);
    await site.git("clone", "--bare", ".", "../remote");
    await site.git("remote", "add", "origin", "https://github.com/me/app.git");
    await site.git("config", `url.${join(site.folder, "remote")}.insteadOf`, "https://github.com/me/app.git");
    await open(await work("@sh touch proposed", "completed"), "/review");
    await person.press("Open a pull request");
    await page.getByRole("link", { name: url }).waitFor();
    assert.equal(await badge.innerText(), "Pull request");
    await site.git("remote", "remove", "origin");
  });

  await t.test("say what Cancel really did, and how long a worker really worked", async () => {
    const asked = await work("@ask Go on?", "question");
    await open(asked);
    const thaw = await freeze();
    await app.call("host_answer", { question: asked.question, text: "Yes" });
    await app.next("completed");
    await person.press("Cancel task");
    await person.sees("is completed, so there was nothing to cancel");
    await isInView(page.getByText("This page may be out of date"));
    await thaw();
    await page.locator("#offline").waitFor({ state: "hidden" });

    const { task } = await app.call("host_request", { text: "@stream sleep 3; echo slept; sleep 600" });
    await open({ ...asked, task });
    await page.locator("#transcript .newest", { hasText: "slept" }).waitFor();
    assert.doesNotMatch(await page.locator("#heading").innerText(), /worked/);
    await person.press("Cancel task");
    await person.sees(/worked ([3-9]|\d\d)s/);
  });

  await t.test("name the answer that stands, and keep the words that came too late", async () => {
    await page.goto(origin);
    const asked = await work("@ask Which **zone**?|UTC|Seoul", "question");
    await page.getByLabel("A remark").fill("For invoices");
    const thaw = await freeze();
    await app.call("host_answer", { question: asked.question, choice: "A" });
    await app.next("completed");
    await person.press("Seoul");
    await person.sees("already answered with “UTC”, which stands");
    await thaw();
    await page.locator("#unsent", { hasText: "For invoices" }).waitFor();
    await person.press("Delete these words");
    await open(asked);
    await person.sees("To: Which zone?");
  });

  await t.test("say in view that a task's changes have moved on, also if it had failed", async () => {
    const failed = await work("@sh seq 200 > long\n@exit 1", "failed");
    await open(failed, "/review");
    await page.locator(".line").last().scrollIntoViewIfNeeded();
    assert.equal(await page.locator("#stale *").count(), 0);
    await followUp(failed, "@sh echo more >> long\n@exit 1", "failed");
    await isInView(page.getByText("has newer changes than this page shows"));
    await isSound(page);
  });

  await t.test("show a claim in the mailbox as it is made", async () => {
    await site.tieline("send", "Is it green?");
    await page.goto(`${origin}/mailbox`);
    await person.sees("Unclaimed");
    await site.tieline("claim", "1", "--by", "one");
    await page.getByText("A session has it").waitFor({ timeout: 10_000 });
  });

  await t.test("open a timeline on the card that waits, which names its repository on Home", async () => {
    const table = "| Dependency | Justification | Alternatives | Maintainers | Compatibility |\n|-|-|-|-|-|\n| a | b | c | d | e |";
    await site.write("table", table);
    const lines = Array.from({ length: 40 }, (_, step) => `@run echo step ${step}`);
    const prompt = await work(["A long one", ...lines, '@recite cat "$SITE/table"', "@permit touch far"].join("\n"), "question");
    await open(prompt);
    await isInView(page.getByRole("button", { name: "Approve" }));
    const heights = await page.locator(".markdown th").evaluateAll((cells) => cells.map((cell) => cell.getBoundingClientRect().height));
    assert.ok(heights.length === 5 && Math.max(...heights) < 40, String(heights));
    await isSound(page);
    await page.goto(origin);
    assert.match(await page.locator(".question header").innerText(), /\bapp\b/);
  });

  await t.test("show a new token in view, with a button that copies it", async () => {
    await page.goto(`${origin}/settings`);
    await page.getByText("Add a token").click();
    await page.getByLabel("Name").fill("script");
    await person.press("Make token");
    await isInView(page.locator("#outcome pre"));
    await isSound(page);
    await person.press("Copy");
    assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^tl_[\w-]{43}$/);
  });

  await t.test("show a page for a mistyped address, and let a used link through for someone who is signed in", async () => {
    for (const path of ["/task", "/tasks/laptop/twelve", "/tasks?before=x"]) {
      assert.equal((await page.goto(origin + path)).status(), 404);
      await page.getByRole("link", { name: "Back to the dashboard" }).waitFor();
    }
    await isSound(page);
    const link = await site.tieline("open");
    for (let use = 0; use < 2; use++) {
      await page.goto(link);
      await page.getByRole("heading", { name: "Needs you" }).waitFor();
    }
    const stranger = await (await page.context().browser().newContext()).newPage();
    await stranger.goto(link);
    await stranger.getByText("That link was used").waitFor();
  });

  await t.test("show that an approval waits for its machine, and outlast that machine's removal", async () => {
    await hub.kill();
    const alone = await startAgain("serve");
    await page.goto(origin);
    await person.press("Approve");
    await person.sees(/Your answer, “Allow once”, is waiting for/);
    await page.reload();
    await isSound(page);
    await person.press("Take back");
    await page.getByRole("button", { name: "Approve" }).waitFor();
    await alone.kill();

    await startAgain("up");
    await page.goto(`${origin}/machines`);
    await person.press("Remove machine");
    await page.locator("#machines article").waitFor({ state: "detached" });
    await page.goto(origin);
    await person.sees("Nothing is waiting on you");
  });
});
