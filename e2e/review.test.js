/** Reviewing a task's changes, round after round. */
import assert from "node:assert/strict";
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { isSound, setUp, SMALL_PHONE } from "./support/dashboard.js";
import { BUILD, ROOT } from "./support/site.js";
import { DESKTOP } from "./support/viewer.js";

const ICONS = join(ROOT, "crates/hub/src/pages/assets");
const source = (count) => Array.from({ length: count }, (_, index) => `const value${index + 1} = parse(text, ${index + 1});\n`).join("");

test("a review", { timeout: 300_000 }, async (t) => {
  const { site, app, person, page, work, followUp, open, workerLog } = await setUp(t, SMALL_PHONE);
  await copyFile(join(ICONS, "icon-192.png"), join(site.repo, "logo.png"));
  await copyFile(join(ICONS, "icon-512.png"), join(site.folder, "new-logo.png"));
  await site.commit({ "parse.js": source(200), "other.js": source(3), ".gitattributes": "schema.ts linguist-generated\n" });
  await site.git("branch", "release");
  const edits = [
    "sed -i '100,102s/parse/read/; 150d' parse.js",
    "sed -i 2s/text/words/ other.js",
    "seq 5000 > package-lock.json; echo made > schema.ts; echo 'mine.js linguist-generated' >> .gitattributes; echo sly > mine.js",
    'cp "$SITE/new-logo.png" logo.png',
  ];
  const done = await work(`Use read\n@sh ${edits.join("; ")}`, "completed");
  const file = (path) => page.locator(`.file[data-path="${path}"]`);
  const line = (kind, number) => file("parse.js").locator(`.line${kind}:has(> button:text-is("${number}"))`);
  const comment = async (words, ...lines) => {
    for (const tapped of lines) await tapped.locator("button").click();
    await page.getByRole("textbox", { name: "Comment" }).fill(words);
    await person.press("Add to the review");
    await page.locator("#diff .comment", { hasText: words }).waitFor();
  };
  const under = (above) => above.locator("xpath=following-sibling::*[1]");
  await open(done, "/review");

  await t.test("marks changed words, opens context, shows pictures, and folds what a machine made", async () => {
    assert.deepEqual(await file("other.js").locator("mark").allInnerTexts(), ["text", "words"]);
    const { width, height } = await line(".add", 100).locator("button").boundingBox();
    assert.ok(width >= 44 && height >= 32, `${width} by ${height}`);

    await file("parse.js").getByRole("link", { name: "↑ 20 more" }).first().click();
    assert.match(await line("", 77).innerText(), /value77 /);
    await file("parse.js").getByRole("link", { name: "Show more lines" }).click();
    assert.match(await line("", 160).innerText(), /value161 /);

    await file("logo.png").scrollIntoViewIfNeeded();
    await page.waitForFunction(() => String([...document.querySelectorAll(".pictures img")].map((picture) => picture.naturalWidth)) === "192,512");

    // Only the owner's own attributes fold a file.
    assert.deepEqual(await page.locator(".folded").evaluateAll((files) => files.map(({ dataset }) => dataset.path)), ["package-lock.json", "schema.ts"]);
    assert.equal(await file("package-lock.json").locator(".line").count(), 0);
    await file("schema.ts").locator(".fold").click();
    await file("schema.ts").locator(".line", { hasText: "made" }).waitFor();
  });

  await t.test("gathers comments on lines and ranges, and sends them as one follow-up", async () => {
    await comment("Keep parse here", line(".add", 100));
    await comment("These two are fine", line(".add", 101), line(".add", 102));
    await comment("Why did this go?", line(".cut", 150));
    await comment("Never mind", line("", 99));
    await under(line("", 99)).getByRole("button", { name: "Delete" }).click();
    await under(line(".add", 100)).getByRole("button", { name: "Edit" }).click();
    await page.getByRole("textbox", { name: "Comment" }).fill("Keep parse in this one");
    await person.press("Add to the review");
    await person.sees("3 comments to send");
    await file("other.js").getByLabel("Seen").check();
    await Promise.all([page.waitForResponse("**/review_seen"), file("mine.js").getByLabel("Seen").check()]);

    await page.reload();
    assert.match(await under(line(".add", 100)).innerText(), /Keep parse in this one/);
    assert.match(await under(line(".add", 102)).innerText(), /These two are fine/);
    assert.match(await under(line(".cut", 150)).innerText(), /Why did this go/);
    assert.ok(await file("other.js").locator(".body").isHidden());
    await isSound(page);

    await site.write("script", "@sh sed -i '100s/read/parse/; 1i // A new first line' parse.js; echo more >> other.js");
    await page.getByRole("link", { name: "Finish the review" }).click();
    await page.getByLabel("On the whole change").fill("Nearly there.");
    await person.press("Send to the worker");
    await app.next("completed");
    await site.write("script", "");
    const { updates } = await app.call("host_updates", { cursor: "0", kinds: ["followup"] });
    assert.equal(updates.length, 1);
    const parts = ["Nearly there", "line 100:.*> const value100 = read.*in this one", "lines 101 to 102:.*value101.*value102.*are fine", "removed line 150:.*value150.*Why did"];
    assert.match(await workerLog(done), new RegExp(parts.join(".*")));
    assert.doesNotMatch(await workerLog(done), /Never mind/);
  });

  await t.test("opens the next round on what is new, with each comment still on its line", async () => {
    await page.getByRole("link", { name: "Show the latest changes" }).click();
    for (let look = 0; look < 2; look++) {
      await person.sees("only what is new since you last looked");
      assert.deepEqual(await page.locator(".file").evaluateAll((files) => files.map(({ dataset }) => dataset.path)), ["other.js", "parse.js"]);
      await page.reload();
    }
    assert.match(await under(line(".add", 101)).innerText(), /The line has changed.*value100 = read.*in this one/s);
    assert.doesNotMatch(await under(line("", 103)).innerText(), /has changed/);
    assert.match(await file("other.js").locator("header").innerText(), /changed since you saw it/);
    await isSound(page);

    await page.getByRole("link", { name: "Show all of its changes" }).click();
    assert.match(await under(line(".add", 103)).innerText(), /These two are fine/);
    assert.match(await under(line(".cut", 150)).innerText(), /Why did this go/);
    assert.ok(await file("mine.js").getByLabel("Seen").isChecked());
  });

  await t.test("has a list of files and two columns on a wide screen", async () => {
    await page.setViewportSize(DESKTOP.viewport);
    await page.reload();
    const [list, removed, added] = await Promise.all([page.locator(".files ul"), line(".cut", 101), line(".add", 102)].map((it) => it.boundingBox()));
    assert.ok(list.x + list.width < removed.x && removed.x + removed.width <= added.x + 1 && removed.y === added.y, JSON.stringify([list, removed, added]));
    await isSound(page);
    await person.press("Two columns");
    assert.equal((await line(".cut", 101).boundingBox()).x, (await line(".add", 102).boundingBox()).x);
  });

  await t.test("opens the unchanged lines that have a comment, and keeps a comment on a file that is renamed", async () => {
    await file("parse.js").getByRole("link", { name: "↑ 20 more" }).first().click();
    await comment("Far from any change", line("", 85));
    await page.reload();
    await under(line("", 85)).getByText("Far from any change").waitFor();

    await followUp(done, "@sh mv parse.js reader.js");
    await open(done, "/review");
    await page.getByRole("link", { name: "Show all of its changes" }).click();
    const moved = file("reader.js").locator(".comment", { hasText: "Far from any change" });
    assert.doesNotMatch(await moved.innerText(), /has changed/);
    await moved.getByRole("button", { name: "Delete" }).click();
    await moved.waitFor({ state: "detached" });
  });

  await t.test("loads a long diff as it is scrolled, with each line once", async () => {
    await followUp(done, "@sh seq 4000 > long.txt; echo last > zzz");
    await open(done, "/review");
    assert.equal(await file("zzz").count(), 0);
    while ((await file("zzz").count()) === 0) {
      const next = await page.$("#diff-files > [data-loads]");
      if (!next) break;
      await next.evaluate((placeholder) => placeholder.scrollIntoView());
      await page.waitForFunction((placeholder) => !placeholder.isConnected, next);
    }
    const numbers = await file("long.txt").locator(".line > code").allTextContents();
    assert.deepEqual(numbers, Array.from({ length: 4000 }, (_, index) => String(index + 1)));
  });

  await t.test("lands with another message on another branch", async () => {
    await open(done, "/review");
    const main = await site.git("rev-parse", "main");
    await page.getByText("Change the message or the branch").click();
    await page.getByLabel("Commit message").fill("Read, and do not parse");
    await page.getByLabel("Target branch").fill("nowhere");
    await person.press("Land on nowhere");
    await person.sees("there is no branch nowhere");
    await page.getByLabel("Target branch").fill("release");
    await person.press("Land on release");
    await page.locator("#verdict", { hasText: "Landed on release" }).waitFor();
    assert.deepEqual([await site.git("log", "-1", "--format=%s", "release"), await site.git("rev-parse", "main")], ["Read, and do not parse", main]);
    assert.equal(await page.locator("#unsent *, #outcome *").count(), 0);
  });
});

test("a second opinion shows under its line, as a model's", { timeout: 120_000 }, async (t) => {
  const { site, page, work, open } = await setUp(t, SMALL_PHONE);
  await site.tieline("agent", "worker", "add", "critic", "--", join(BUILD, "scripted-worker"), "--script=review");
  await site.tieline("agent", "allow", site.repo, "--worker", "scripted", "--check", "true", "--reviewer", "critic", "--review-rounds", "0");
  const findings = [{ path: "list.txt", line: 2, text: "<b>Two</b> is wrong" }, { path: "elsewhere.txt", text: "This is missing" }];
  await site.write("review", `@say ${JSON.stringify({ summary: "Not yet.", findings })}`);
  await open(await work("@sh seq 3 > list.txt", "completed"), "/review");

  const under = page.locator('.file[data-path="list.txt"] .line:has(> button:text-is("2")) + .comment');
  assert.match(await under.innerText(), /A model's finding\s+critic[^]*<b>Two<\/b> is wrong/);
  assert.match(await page.locator("#second-opinion").innerText(), /critic \(a model\) has 2 findings[^]*This is missing/);
  await isSound(page);
});
