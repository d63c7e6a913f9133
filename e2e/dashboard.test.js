/** The dashboard in real Chromium, as a phone and as a desktop. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { isSound, setUp } from "./support/dashboard.js";
import { BUILD, ROOT } from "./support/site.js";
import { serveTls } from "./support/tls.js";
import { DESKTOP, PHONE } from "./support/viewer.js";

const OPTIONS = { timeout: 300_000 };

for (const [name, device] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
  test(`on a ${name}, a request goes through a question, an approval and a review to landing`, OPTIONS, async (t) => {
    const { site, app, person, page, origin } = await setUp(t, device);
    await isSound(page);
    const plan = { sessionUpdate: "plan", entries: [{ content: "Write the parser", priority: "high", status: "in_progress" }] };
    const usage = { sessionUpdate: "usage_update", used: 12_000, size: 200_000 };
    const script = [`@update ${JSON.stringify(plan)}`, `@update ${JSON.stringify(usage)}`, "@say It is **nearly** there.", "@ask Which zone?|UTC|Seoul"];
    await page.getByLabel("What should be done?").fill(["Add a parser", ...script].join("\n"));
    await person.press("Start");
    await page.waitForURL(/T-001$/);
    await page.locator(".markdown strong", { hasText: "nearly" }).waitFor();
    await page.locator(".plan [aria-current]", { hasText: "Write the parser" }).waitFor();
    await person.sees("12k of 200k tokens");
    await page.getByRole("button", { name: "Seoul" }).waitFor();
    await isSound(page);
    await person.press("Seoul");
    await app.next("question");
    await app.next("completed");
    assert.match(await readFile(join(site.folder, "T-001.log"), "utf8"), /answer.*Seoul/);

    const command = `echo 'export const zone = "KST";' > zone.js`;
    await page.getByLabel("Follow-up").fill(`@permit ${command}`);
    await person.press("Send");
    await app.next("question");
    await page.goto(origin);
    assert.ok((await page.locator(".question pre").innerText()).includes(command));
    assert.match(await page.title(), /^\(1\)/);
    await isSound(page);
    await person.press("Approve");
    await app.next("completed");

    await page.locator("#review").getByRole("link", { name: "Add a parser" }).click();
    await page.locator(".line.add .k", { hasText: "const" }).waitFor();
    await page.getByText("Check passed").click();
    await page.locator(".check pre", { hasText: "3 tests passed" }).waitFor();
    await page.locator(".line.add > button").click();
    await page.getByRole("textbox", { name: "Comment" }).fill("Use the full name\n@sh echo '// Asia/Seoul' >> zone.js");
    await isSound(page);
    await person.press("Add to the review");
    await person.sees("1 comment to send");
    await page.getByRole("link", { name: "Finish the review" }).click();
    await person.press("Send to the worker");
    await app.next("completed");
    assert.match(await readFile(join(site.folder, "T-001.log"), "utf8"), /zone\.js, line 1:\\n> export const zone.*Use the full name/);

    // The diff on the screen is now out of date, so it cannot be landed.
    await person.sees("T-001 has newer changes than this page shows");
    assert.equal(await page.getByRole("button", { name: "Land" }).count(), 0);
    await page.getByRole("link", { name: "Show the latest changes" }).click();
    await person.sees("// Asia/Seoul");
    await person.press("Land on main");
    await page.locator("#verdict", { hasText: "Landed on main" }).waitFor();
    assert.match(await readFile(join(site.repo, "zone.js"), "utf8"), /KST.*\n.*Asia\/Seoul/);

    for (const path of ["/tasks", "/new", "/mailbox", "/machines", "/settings", "/audit", "/start"]) {
      await page.goto(origin + path);
      await isSound(page);
    }
  });
}

test("the dashboard", OPTIONS, async (t) => {
  const { site, certificate, hub, app, person, page, origin, work, open } = await setUp(t, PHONE);

  await t.test("keeps what is typed while prompts come and go, and a double tap acts once", async () => {
    const prompts = [await work("@permit touch first", "question"), await work("@permit touch second", "question")];
    const card = (words) => page.locator(".question", { hasText: words });
    await card("touch second").getByRole("textbox").fill("Half a thought");
    const elsewhere = await work("@permit touch third", "question");
    await card("touch third").waitFor();
    await site.tieline("deny", String(elsewhere.question));
    await card("touch third").waitFor({ state: "detached" });
    await app.next("completed");
    assert.equal(await card("touch second").getByRole("textbox").inputValue(), "Half a thought");

    // The second tap comes just as the next card has moved under the finger.
    await card("touch first").getByRole("button", { name: "Approve" }).click({ trial: true });
    await page.evaluate(async () => {
      const approve = () => document.querySelector(".question button.primary");
      const [first, list] = [approve(), document.getElementById("needs")];
      const moved = new Promise((resolve) => new MutationObserver(() => first.isConnected || resolve()).observe(list, { childList: true }));
      first.click();
      first.click();
      await moved;
      approve().click();
    });
    assert.deepEqual((await app.next("completed")).evidence.files, ["first"]);
    await card("touch second").getByRole("button", { name: "Deny" }).click();
    assert.deepEqual((await app.next("completed")).evidence.files, []);
    assert.match(await readFile(join(site.folder, `${prompts[1].task}.log`), "utf8"), /Half a thought/);
  });

  await t.test("shows a worker's and a repository's words as text, and loads nothing from elsewhere", async () => {
    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    const hostile = "<img src=x onerror=alert(1)> ![a picture](http://127.0.0.1:1/a.png) [a link](javascript:alert(1)) <script>alert(1)</script>";
    const done = await work(`<b>Title</b>\n@say Look: ${hostile}\n@sh echo '${hostile}' > '<i>.html'`, "completed");
    for (const part of ["", "/review"]) {
      await open(done, part);
      await person.sees("onerror");
      assert.equal(await page.locator("main :is(img, script:not([src^='/assets/']), h1 b, .path i, [href^=javascript])").count(), 0);
    }
    assert.deepEqual(requested.filter((url) => !url.startsWith(origin)), []);
  });

  await t.test("hands a conflict to the worker, and lands what an app asks for once the owner approves", async () => {
    const done = await work("Reword it\n@sh echo theirs > README.md", "completed");
    await site.commit({ "README.md": "mine\n" });
    const before = await site.git("rev-parse", "main");
    await open(done, "/review");
    await site.write("script", "@sh echo both > README.md");
    await person.press("Land on main");
    await person.sees("conflicts with main in README.md, so nothing was changed");
    await person.press("Close");
    assert.equal(await site.git("rev-parse", "main"), before);
    await app.next("completed");
    await site.write("script", "");
    await open(done, "/review");
    await person.sees("only what is new since you last looked");
    await person.sees("went back to its worker, because it conflicted with main in README.md. The worker has changed it since");
    const conflict = await page.locator(".line.cut").allInnerTexts();
    await isSound(page);
    await page.reload();
    assert.match(conflict.join(), /<<<<<<<.*mine.*theirs/s);
    assert.deepEqual(await page.locator(".line.cut").allInnerTexts(), conflict);
    await page.getByText("Change the message or the branch").click();
    await page.getByLabel("Commit message").fill("Reword the README");
    await person.press("Land on main");
    await page.locator("#verdict", { hasText: "Landed on main" }).waitFor();
    await app.next("landed");
    assert.equal(await site.git("log", "-1", "--format=%s"), "Reword the README");

    const unwanted = await work("@sh echo unwanted > file", "completed");
    await open(unwanted, "/review");
    await person.press("Discard task");
    await person.press("Bring it back");
    await page.getByRole("button", { name: "Land on main" }).waitFor();

    await page.goto(origin);
    await app.call("host_land", { task: "T-001" });
    await app.next("question");
    await person.sees("An app asks to land this");
    await person.press("Approve");
    await app.next("landed");
    assert.match(await site.git("ls-tree", "main"), /first/);
  });

  await t.test("searches as you type, cancels, and uses the mailbox", async () => {
    await work("A slow one\n@ask Still there?", "question");
    await page.goto(`${origin}/tasks`);
    await page.getByRole("searchbox").fill("slow");
    await page.getByText("Reword it").waitFor({ state: "detached" });
    await page.getByRole("link", { name: "A slow one" }).click();
    await person.press("Cancel task");
    await page.locator("#heading", { hasText: "Cancelled" }).waitFor();

    await page.goto(`${origin}/mailbox`);
    await page.getByLabel("Message").fill("Is the build green?");
    await person.press("Send");
    await person.sees("Unclaimed");
    await site.tieline("reply", "1", "It is");
    await page.locator(".reply", { hasText: "It is" }).waitFor();
  });

  await t.test("adds a passkey, signs in with it once for each signature, and ends sessions", async () => {
    const device = await page.context().newCDPSession(page);
    await device.send("WebAuthn.enable");
    const options = { protocol: "ctap2", transport: "internal", hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
    await device.send("WebAuthn.addVirtualAuthenticator", { options });
    await page.goto(`${origin}/settings`);
    await person.press("Add a passkey");
    await person.sees("Passkey made in Chrome");
    await person.press("Sign out");
    await person.sees("This is a tieline hub");
    await page.goto(`${origin}/settings`);
    await isSound(page);

    // First with a signature that is not the passkey's.
    const forge = (route) => route.continue({ postData: { ...route.request().postDataJSON(), signature: "AAAA" } });
    await page.route("**/passkeys/sign-in", forge, { times: 1 });
    await person.press("Use a passkey");
    await person.sees("not one of this hub's");
    const [signed] = await Promise.all([page.waitForRequest("**/passkeys/sign-in"), person.press("Use a passkey")]);
    await person.sees("signed in by a passkey");
    const again = { method: "POST", headers: { "content-type": "application/json" }, body: signed.postData() };
    assert.equal(await page.evaluate(async (request) => (await fetch("/passkeys/sign-in", request)).status, again), 403);

    const other = await (await page.context().browser().newContext()).newPage();
    await other.goto(await site.tieline("open"));
    await other.getByRole("heading", { name: "Needs you" }).waitFor();
    await page.reload();
    await person.press("End session");
    await other.getByText("This is a tieline hub").waitFor();
    await person.press("Remove passkey");
    await page.getByText("Passkey made in").waitFor({ state: "detached" });
    assert.deepEqual((await device.send("Page.getAppManifest")).errors, []);
    assert.deepEqual((await device.send("Page.getInstallabilityErrors")).installabilityErrors.filter(({ errorId }) => errorId !== "in-incognito"), []);
  });

  await t.test("adds, tests and removes a notification, and lists a subscription's deliveries", async () => {
    const notified = Promise.withResolvers();
    const url = await serveTls(site, certificate, async (request, response) => {
      const body = await text(request);
      if (request.url !== "/events") notified.resolve();
      response.end(body.includes("challenge") ? JSON.stringify({ challenge: JSON.parse(body).challenge }) : "");
    });
    await page.getByText("Add ntfy").click();
    await page.getByLabel("Topic's address").fill(`${url}/topic`);
    await person.press(/^Save$/);
    await person.press("Test");
    await notified.promise;
    await person.press("Remove ntfy");
    await person.sees("None yet. A notification");

    const params = { name: "host.task.completed", delivery: { mode: "webhook", url: `${url}/events`, secret: `whsec_${btoa("a".repeat(32))}` } };
    const headers = { authorization: `Bearer ${await site.appToken()}`, "content-type": "application/json" };
    await fetch(hub.mcp, { method: "POST", headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "events/subscribe", params }) });
    await work("Tell the app", "completed");
    await page.locator(".subscription .meta", { hasText: "Delivered" }).waitFor({ state: "attached" });
  });

  await t.test("allows a prompt for the rest of its task", async () => {
    await page.goto(origin);
    await work("@permit echo ran | tee -a runs\n@permit echo ran | tee -a runs", "question");
    await page.getByLabel("The same for the rest of this task").check();
    await page.getByRole("button", { name: "Approve" }).click();
    const { task } = await app.next("completed");
    assert.equal((await site.run("git", ["-C", site.repo, "show", `tieline/${task}:runs`])).trim(), "ran\nran");
  });

  await t.test("turns agent control off, revokes a token, and says when the hub is away", async () => {
    await page.goto(`${origin}/settings`);
    await person.press("Turn off");
    await person.sees("Agent control is off");
    assert.ok((await app.result("host_request", { text: "More" })).isError);
    await person.press("Turn on");
    await person.press("Revoke local-app");
    await page.getByRole("button", { name: "Revoke local-app" }).waitFor({ state: "detached" });
    await assert.rejects(app.call("machines"));
    await page.goto(`${origin}/audit`);
    await person.sees(/revoke/);
    await hub.kill();
    await person.sees("No connection to the hub");
  });

  await t.test("shows what waits for an offline machine, and its changes once it is back", async () => {
    const [{ name: machine }, port] = [JSON.parse(await site.tieline("token", "list", "--json")).tokens.find(({ scope }) => scope === "machine"), new URL(origin).port];
    const alone = await site.start("tieline", ["serve", "--port", port, "--json"]);
    await open({ machine, task: "T-004" });
    await page.getByLabel("Follow-up").fill("When you are back");
    await person.press("Send");
    await person.sees(`waiting for ${machine}`);
    await page.goto(origin);
    await person.sees("is kept until it is back");
    await open({ machine, task: "T-006" }, "/review");
    await person.sees("The changes cannot be shown");
    await alone.kill();
    await site.start("tieline", ["up", "--port", port, "--json"]);
    await page.locator(".line.add", { hasText: "unwanted" }).waitFor();
    await page.getByRole("button", { name: "Land on main" }).waitFor();
  });
});

test("on a phone, a task is planned with a picture, followed as it writes, stopped, and sent on", OPTIONS, async (t) => {
  const { site, certificate, app, person, page, origin } = await setUp(t, PHONE);
  const picture = await readFile(join(ROOT, "crates/hub/src/pages/assets/icon-192.png"));
  await site.tieline("agent", "worker", "add", "big", "--", join(BUILD, "scripted-worker"), "--models=large,small");
  await site.git("branch", "release");
  await site.run("mkfifo", ["go", "go2", "go3"]);
  const release = (/** @type {string} */ pipe) => site.run("tee", [pipe]);

  await page.goto(`${origin}/new`);
  await page.getByLabel("What should be done?").fill("@say First the parser.");
  await page.getByLabel("Worker").selectOption("scripted");
  assert.ok(await page.locator("option[value=small]").isDisabled());
  await page.getByLabel("Worker").selectOption("big");
  await page.locator("[name=model]").selectOption("small");
  await page.locator("[name=mode]").selectOption("plan");
  await page.getByLabel("Start from").fill("release");
  await page.getByLabel("Pictures and files").setInputFiles({ name: "huge.png", mimeType: "image/png", buffer: Buffer.alloc((25 << 20) + 1) });
  await person.press("Start");
  await person.sees("huge.png is over 25 MiB");
  await page.getByLabel("Pictures and files").setInputFiles({ name: "IMG_0001.png", mimeType: "image/png", buffer: picture });
  await isSound(page);
  await person.press("Start");
  await page.waitForURL(/T-001$/);
  await page.waitForFunction(() => document.querySelector(".sent img")?.naturalWidth === 192);
  await app.next("completed");
  const { task } = await app.call("host_status", { task: "T-001" });
  assert.deepEqual([task.worker, task.model, task.mode, task.base], ["big", "small", "plan", "release"]);

  const recite = `printf 'Looking <b>now</b>'; cat "$SITE/go"; printf ' and later'; cat "$SITE/go2"`;
  await site.write("script", `@recite ${recite}\n@stream seq 300; cat "$SITE/go3"; exit 3\n@stream sleep 600`);
  // The page's sockets go through the test, which cuts them.
  const sockets = [];
  await page.routeWebSocket(/T-001\/live/, (socket) => void (socket.connectToServer(), sockets.push(socket)));
  await page.reload();
  await page.getByLabel("Follow-up").fill("But skip the types");
  await person.press("Go ahead with the plan");
  await page.locator("#timeline", { hasText: /Go ahead with the plan\.\s+But skip the types/ }).waitFor();
  await page.locator("#transcript", { hasText: "Looking <b>now</b>" }).waitFor();
  await sockets.at(-1).close();
  await release("go");
  await page.locator("#transcript .words", { hasText: /^Looking <b>now<\/b> and later$/ }).waitFor();
  await release("go2");
  await page.locator("#transcript .newest", { hasText: "300" }).waitFor();
  await page.locator("#timeline .said", { hasText: "and later" }).waitFor();
  assert.equal(await page.getByText("and later").count(), 1);
  assert.ok(await page.locator("#transcript pre").isHidden());
  await isSound(page);
  await page.locator("#transcript summary").click();
  await release("go3");
  await page.locator("#timeline details[open]", { hasText: "exit 3" }).waitFor();

  await site.write("script", "");
  await person.press("Stop");
  await page.locator("#heading", { hasText: "Stopped" }).waitFor();
  await page.getByLabel("Follow-up").fill("Look at this");
  await page.getByLabel("Follow-up").evaluate((box) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File(["A pasted log"], "pasted.txt"));
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
  });
  await person.press("Send");
  await app.next("completed");
  assert.match(await readFile(join(site.folder, "T-001.log"), "utf8"), /Look at this.*pasted\.txt \(12 bytes\)/);

  // As ChatGPT passes a file: by an address that may redirect, and with a label that need not be true.
  const files = await serveTls(site, certificate, ({ url }, response) => (url === "/moved" ? response.writeHead(302, { location: "/file" }).end() : response.end(picture)));
  const { tools } = await app.client.listTools();
  assert.deepEqual(tools.find(({ name }) => name === "bridge__host_followup")._meta, { "openai/fileParams": ["files"] });
  const file = { download_url: `${files}/moved`, file_id: "file_1", mime_type: "text/plain", file_name: "shot.txt" };
  await app.call("host_followup", { task: "T-001", text: "And this", files: [file] });
  const { updates } = await app.call("host_updates", { task: "T-001", cursor: "0", kinds: ["followup"] });
  assert.equal(updates.at(-1).files[0].media_type, "image/png");
});
