/** No word that is typed in the dashboard is lost, or sent twice. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { askForSeveral, isSound, setUp, SMALL_PHONE } from "./support/dashboard.js";

test("what is typed in the dashboard", { timeout: 300_000 }, async (t) => {
  const { site, hub, app, person, page, origin, work, open, workerLog, startAgain } = await setUp(t, SMALL_PHONE);
  const holds = async (field, value) => page.waitForFunction(([box, wanted]) => box.value === wanted, [await field.elementHandle(), value]);
  /** Lets the hub take the next send, and keeps its answer from the page. Page loads fail too until `mend` is called. */
  const loseAnswer = async (form) => {
    let isCut = false;
    const cut = (route) => (isCut && route.request().resourceType() === "fetch" ? route.abort() : route.fallback());
    await page.route("**/*", cut);
    const lose = async (route) => {
      const { host, port } = new URL(origin);
      const headers = { ...(await route.request().allHeaders()), host };
      await route.fetch({ url: `http://127.0.0.1:${port}/do/${form}`, headers });
      isCut = true;
      await route.abort();
    };
    await page.route(`**/do/${form}`, lose, { times: 1 });
    return () => page.unroute("**/*", cut);
  };
  const followups = async ({ task }) => (await app.call("host_updates", { task, cursor: "0", kinds: ["followup"] })).updates.map(({ text }) => text);

  await t.test("goes along with the option that is tapped", async () => {
    const asked = await work("@ask Which zone?|UTC|Seoul", "question");
    await page.getByLabel("A remark").fill("but only for invoices");
    await person.press("Seoul");
    await app.next("completed");
    assert.match(await workerLog(asked), /Seoul.*but only for invoices/);
  });

  await t.test("can be several options", async () => {
    await work(askForSeveral("Which formats?", ["CSV", "JSON", "XML"]), "question");
    await page.getByLabel("CSV").check();
    await page.getByLabel("XML").check();
    await page.reload();
    await isSound(page);
    await person.press("Answer");
    assert.match((await app.next("completed")).text, /\["CSV","XML"\]/);
  });

  await t.test("comes back in New task with all that was chosen", async () => {
    await site.git("clone", ".", "../other");
    await site.tieline("agent", "allow", `${site.folder}/other`, "--check", "true");
    await page.goto(`${origin}/new`);
    await page.getByLabel("What should be done?").fill("A draft");
    await page.getByLabel("Where").selectOption({ index: 1 });
    await page.getByLabel("Priority").selectOption("urgent");
    await page.getByLabel("Start from").fill("main");
    await page.getByLabel("Attempts").selectOption("2");
    const fields = () => page.locator("#new :is(textarea, select, [name=base])").evaluateAll((all) => all.map(({ value }) => value));
    const chosen = await fields();
    await page.goto(origin);
    await page.goto(`${origin}/new`);
    assert.deepEqual(await fields(), chosen);
    await person.press("Start");
    await page.waitForURL(/T-003$/);
    await app.next("completed");
    await app.next("completed");
    const { task } = await app.call("host_status", { task: "T-003" });
    assert.deepEqual([task.project, task.priority, task.race.length], ["other", "urgent", 2]);
    await page.goto(`${origin}/new`);
    assert.deepEqual((await fields()).slice(0, 1), [""]);
    await site.tieline("agent", "disallow", `${site.folder}/other`);
  });

  await t.test("is stored as a second message if it was changed after a lost answer", async () => {
    await page.goto(`${origin}/mailbox`);
    const mend = await loseAnswer("mailbox_send");
    await page.getByLabel("Message").fill("Deploy on Friday");
    await person.press("Send");
    await person.sees("The hub did not answer");
    await page.getByLabel("Message").fill("Deploy on Monday");
    await mend();
    await person.press("Send");
    await page.locator("#messages", { hasText: /Monday.*Friday/s }).waitFor();
    await holds(page.getByLabel("Message"), "");
    assert.equal(await page.locator("#messages article").count(), 2);
  });

  const done = await work("A task\n@sh echo one > file", "completed");
  const followup = page.getByLabel("Follow-up");

  await t.test("is taken once after a lost answer and a reload, and the page then says so", async () => {
    await open(done);
    const mend = await loseAnswer("host_followup");
    await followup.fill("Once only");
    await person.press("Send");
    await person.sees("The hub did not answer");
    await app.next("completed");
    await mend();
    await page.reload();
    await holds(followup, "");
    assert.equal(await page.getByText("The hub did not answer").count(), 0);
    assert.deepEqual(await followups(done), ["Once only"]);
  });

  await t.test("stays if it is typed while a send is under way", async () => {
    const held = Promise.withResolvers();
    await page.route("**/do/host_followup", (route) => held.resolve(route), { times: 1 });
    await followup.fill("First thought.");
    await person.press("Send");
    const route = await held.promise;
    await followup.pressSequentially(" Second thought");
    await route.continue();
    await app.next("completed");
    await holds(followup, "Second thought");
    await page.reload();
    await holds(followup, "Second thought");
  });

  await t.test("outlasts a reload on a prompt, and is offered for copying once the prompt has gone", async () => {
    await page.goto(origin);
    const prompt = await work("@permit touch asked", "question");
    await page.getByLabel("A note for the worker").fill("Use the other folder");
    await page.reload();
    await holds(page.getByLabel("A note for the worker"), "Use the other folder");
    await site.tieline("deny", String(prompt.question));
    await app.next("completed");
    await page.locator("#unsent pre", { hasText: "Use the other folder" }).waitFor();
    await isSound(page);
    await person.press("Copy");
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "Use the other folder");
    await person.press("Delete these words");
    await page.reload();
    assert.equal(await page.locator("#unsent *").count(), 0);
  });

  await t.test("outlasts its tab in a comment and a commit message, and never holds a password", async () => {
    await open(done, "/review");
    await page.getByText("Change the message or the branch").click();
    await page.getByLabel("Commit message").fill("A better message");
    await page.locator(".line > button").click();
    await page.getByRole("textbox", { name: "Comment" }).fill("Why one?");
    await page.goto(`${origin}/settings`);
    await page.getByText("Add email").click();
    await page.getByLabel("Password").fill("hunter2");
    await page.getByLabel("Mail server").fill("smtps://mail");
    await page.evaluate(() => sessionStorage.clear());
    await page.reload();
    await holds(page.getByLabel("Mail server"), "smtps://mail");
    assert.doesNotMatch(await page.evaluate(() => JSON.stringify(localStorage)), /hunter2/);
    await open(done, "/review");
    await holds(page.getByLabel("Commit message"), "A better message");
    await holds(page.locator(".line + form textarea"), "Why one?");
    await person.press("Cancel");
    await page.reload();
    assert.equal(await page.locator("#diff textarea, #unsent *").count(), 0);
  });

  await t.test("goes out once the hub has started again", async () => {
    await open(done);
    await hub.kill();
    await followup.fill("While it was down");
    await person.press("Send");
    await person.sees("The hub did not answer");
    await startAgain("up");
    await holds(followup, "");
    await page.getByText("The hub did not answer").waitFor({ state: "detached" });
    await app.next("completed");
    assert.deepEqual(await followups(done), ["Once only", "First thought.", "While it was down"]);
  });
});
