/** Home is an inbox that reaches zero, and search finds a task by any of its words. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { isSound, setUp, SMALL_PHONE } from "./support/dashboard.js";

test("the inbox", { timeout: 300_000 }, async (t) => {
  const { site, app, person, page, origin, work, open, workerLog } = await setUp(t, SMALL_PHONE);
  const rows = page.locator("#needs .entry");
  const row = ({ task }) => rows.filter({ hasText: task });
  const isEmpty = async () => (await person.sees("Nothing is waiting on you"), assert.doesNotMatch(await page.title(), /^\(/));

  await t.test("keeps a failure until it is retried or discarded, however much has ended since", async () => {
    await site.write("script", "@exit 1");
    const [retried, unwanted] = [await work("Flaky", "failed"), await work("Hopeless", "failed")];
    await site.write("script", "");
    for (let number = 0; number < 7; number++) await work(`Only talk ${number}`, "completed");
    await page.reload();
    assert.match(await row(retried).innerText(), /Flaky.*Failed.*app.*exited with code 1/s);
    assert.equal(await page.getByText("Nothing is waiting on you").count(), 0);
    assert.match(await page.title(), /^\(2\)/);
    await isSound(page);
    await person.press(`Discard ${unwanted.task}`);
    await row(unwanted).waitFor({ state: "detached" });
    await person.press(`Retry ${retried.task}`);
    await app.next("completed");
    assert.match(await workerLog(retried), /Try again/);
    await isEmpty();
  });

  await t.test("lands several tasks at once, and says which did not land", async () => {
    const tasks = [];
    for (const name of ["one", "two", "three"]) tasks.push(await work(`Add ${name}\n@sh echo theirs > ${name}`, "completed"));
    await site.write("app/two", "mine");
    await row(tasks[2]).waitFor();
    await page.getByLabel("Tick all").check();
    await isSound(page);
    assert.equal(await page.getByRole("button", { name: "Retry these" }).count(), 0);
    await person.press("Land these");
    await page.locator("#outcome", { hasText: new RegExp(`${tasks[1].task} did not land.*two.*landed on main.*landed on main`, "s") }).waitFor();
    assert.match(await site.git("ls-tree", "--name-only", "main"), /one\nthree/);
    await page.reload();
    assert.match(await rows.innerText(), /Add two.*did not land.*overwrite: two/s);
    await open(tasks[1]);
    await person.press("Discard task");
    await page.getByRole("button", { name: "Bring it back" }).waitFor();
    await page.goto(origin);
    await isEmpty();
  });

  await t.test("does not land past a comment or a message that the owner has written", async () => {
    const done = await work("@sh echo one > remarked", "completed");
    await open(done, "/review");
    await page.getByText("Change the message or the branch").click();
    await page.getByLabel("Commit message").fill("My own words");
    await page.locator(".line > button").click();
    await page.getByRole("textbox", { name: "Comment" }).fill("Why one?");
    await person.press("Add to the review");
    await person.sees("1 comment to send");
    await page.goto(origin);
    assert.match(await row(done).innerText(), /Comments not sent/);
    await person.press(`Land ${done.task}`);
    await person.sees("You have changed the message or the branch");
    await page.evaluate(() => localStorage.clear());
    await person.press(`Land ${done.task}`);
    await person.sees("comments that you have not sent");
    assert.equal(await page.getByText("You have changed the message").count(), 0);
    assert.doesNotMatch(await site.git("ls-tree", "--name-only", "main"), /remarked/);
    await person.press(`Discard ${done.task}`);
    await isEmpty();
  });

  await t.test("lets go of a task that was merged by hand", async () => {
    const done = await work("@sh touch by-hand", "completed");
    await row(done).waitFor();
    await site.git("merge", "--ff-only", `tieline/${done.task}`);
    await isEmpty();
  });

  await t.test("has one row for a race, of which only one attempt lands", async () => {
    await site.run("mkfifo", ["go"]);
    const { race, machine } = await app.call("host_request", { text: 'Race\n@sh touch "$(basename "$PWD")"', attempts: 2 });
    await app.next("completed");
    await app.next("completed");
    await rows.filter({ hasText: /Race of 2.*To review.*To review/s }).waitFor();
    assert.deepEqual([await rows.count(), (await page.title()).slice(0, 3)], [1, "(1)"]);
    await isSound(page);
    await page.getByRole("link", { name: "Compare" }).click();
    await isSound(page);

    // The first landing is held in its check while the second is asked for.
    await site.commit({ moved: "on" });
    await site.tieline("agent", "allow", site.repo, "--check", 'cat "$SITE/go"');
    await open({ machine, task: race[0] }, "/review");
    await person.press("Land on main");
    await person.sees("is landing");
    await page.goto(origin);
    await page.locator("#open li", { hasText: "Landing" }).waitFor();
    await open({ machine, task: race[1] }, "/review");
    await person.press("Land on main");
    await person.sees("is another attempt at the same request");
    await site.run("tee", ["go"]);
    await person.sees(`${race[1]} is discarded`);
    await page.goto(origin);
    await isEmpty();
    assert.deepEqual((await site.git("ls-tree", "--name-only", "main")).match(/T-\d+/g), [race[0]]);
  });

  await t.test("is searched by any word of a request or a result, by a short id, and for what waits", async () => {
    await site.write("script", "@say The culprit was the Überlauf.");
    await work(`A long request ${"that goes on and on ".repeat(20)}\nand ends with a xylophone`, "completed");
    await site.write("script", "");
    await work("Undecided\n@ask Which?", "question");
    await page.goto(`${origin}/tasks`);
    const finds = (title) => page.locator("#rows:has(> li:only-child)", { hasText: title }).waitFor();
    for (const [words, title] of [["xylophone", "A long request"], ["T-2", "Hopeless"], ["überLAUF culprit", "A long request"], ["t-12", "Add three"], ['"long request"', "A long request"]]) {
      await page.getByRole("searchbox").fill(words);
      await finds(title);
    }
    await page.getByRole("searchbox").fill("");
    await page.getByLabel("Waiting").check();
    await finds("Undecided");
  });
});
