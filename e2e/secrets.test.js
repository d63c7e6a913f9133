/** Stored secrets: where each kind goes, and where none does. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { test } from "node:test";

import * as webauthn from "@simplewebauthn/server";
import { TOTP } from "otpauth";

import { Computer } from "./support/computer.js";
import { run, Site } from "./support/site.js";
import { Browser, bundled, serve } from "./support/web.js";

const VALUE = 'tok/en "with"+odd&chars-0123456789-0123456789-0123456789-0123456789';
const PASSWORD = "correct horse 하늘";
const TOTP_KEY = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP";

/** The files in a folder that hold some text, in UTF-8 or as Chromium stores it, in UTF-16. */
const holding = async (folder, text) => {
  const pattern = [...text].map((letter) => `[${letter}]`).join("\\x00?");
  return (await run("grep", ["--recursive", "--text", "--files-with-matches", "--perl-regexp", pattern, folder]).catch((error) => error)).stdout;
};

test("a variable reaches jobs, and no tool shows it in any common spelling", async (t) => {
  const site = await Site.create(t);
  const set = (input, ...args) => site.run("tieline", ["secret", "set", ...args], input);
  await set(`\ufeff${VALUE}\r\n`, "API_KEY");
  await set("for another computer", "ELSEWHERE", "--computer", "other");
  await assert.rejects(set("short", "SHORT"), /SHORT was refused: a value has 8 characters/);
  await assert.rejects(set(VALUE, "PATH"), /has that name/);
  await assert.rejects(set(PASSWORD, "SHOP", "--site", "http://shop.example", "--username", "ann"), /each an https origin/);
  assert.equal(await site.tieline("secret", "list"), "API_KEY\tvariable\nELSEWHERE\tvariable\tonly for other");

  const computer = await new Computer(site).up("--native");
  assert.deepEqual((await computer.json("state", { action: "info" })).secrets, [{ name: "API_KEY", kind: "variable" }]);
  const python = (code) => `python3 -c 'import json, os, urllib.parse as u; v = os.environ["API_KEY"]; print(${code})'`;
  const spellings = ['echo "$API_KEY"', 'printf %s "$API_KEY" | base64', python("u.quote(v)"), python("u.quote_plus(v)"), python("json.dumps(v)[1:-1]")];
  assert.equal((await computer.exec(`echo \${#API_KEY}; ${spellings.join("; ")}`)).stdout, `${VALUE.length}\n${"[redacted API_KEY]\n".repeat(5)}`);

  const job = await computer.json("shell", { action: "start", command: 'printf "<${API_KEY:0:20}"; echo > half; read; echo "${API_KEY:20}>"' });
  await computer.exec("until [ -e half ]; do :; done");
  assert.equal((await computer.json("shell", { action: "read", job_id: job.id })).output, "<");
  await computer.call("shell", { action: "write", job_id: job.id, text: "\n" });
  assert.equal((await computer.finish(job)).output, "<[redacted API_KEY]>\n");
  assert.equal(await holding(computer.home, "chars-0123456789"), "");

  await computer.exec(`echo "$API_KEY" > text; printf '\\377%s' "$API_KEY" > binary`);
  assert.equal((await computer.call("files", { action: "get", path: "text" })).text, "[redacted API_KEY]\n");
  assert.match((await computer.call("files", { action: "get", path: "binary" })).text, /\[redacted API_KEY\]/);
  await computer.json("shell", { action: "launch", command: 'zenity --info --no-markup --text "Key: $API_KEY"' });
  assert.match((await computer.call("wait", { text: "Key: ", timeout: 50 })).text, /Key: \[redacted API_KEY\]/);

  const refused = await computer.route("PUT", "/secrets", { GOOD: { kind: "variable", value: "long enough" }, BAD: { kind: "variable", value: 12345678 } });
  assert.ok(refused.status === 400 && /BAD/.test(refused.body.error) && !/12345678/.test(refused.body.error), refused.body.error);
  assert.equal((await computer.route("GET", "/secrets")).status, 405);
  assert.equal((await fetch(`${computer.url}/secrets`, { method: "PUT", body: "{}" })).status, 401);
  assert.equal((await computer.exec('echo "$API_KEY $GOOD"')).stdout, "[redacted API_KEY] \n");
  await site.tieline("secret", "rm", "API_KEY");
  assert.equal((await computer.exec('echo "<$API_KEY>"; cat text')).stdout, "<>\n[redacted API_KEY]\n");
});

test("a login is typed only on its own site, and is never shown", async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  let sent;
  const form = `<form method=post action=/in><input name=user aria-label=User><input name=password aria-label=Password style="font-size:40px;caret-color:transparent">
    <input name=code aria-label=Code><button>Sign in</button></form>`;
  const routes = {
    "/": form,
    "/in": ({ body }) => ((sent = new URLSearchParams(body)), `Wrong: ${sent.get("password")} ${"x".repeat(1970)} ${sent.get("password")}`),
    "/boxes": `<form action=/code>${"<input name=digit aria-label=Digit maxlength=1 oninput=this.nextSibling.focus()>".repeat(6)}<button>Go</button></form>`,
    "/code": ({ url }) => `Got ${(sent = new URLSearchParams(url.split("?")[1]).getAll("digit").join(""))}`,
    "/framed": ({ url }) => `<iframe width=900 ${decodeURIComponent(url.split("?")[1])}></iframe>`,
  };
  const [origin, otherPort] = [await serve(t, routes), await serve(t, routes)];
  const own = origin.replace("localhost", "shop.localhost");
  await computer.site.run("tieline", ["secret", "set", "SHOP", "--site", `${own.toUpperCase()}/login`, "--username", "ann", "--totp"], `${PASSWORD}\n${TOTP_KEY}\n`);
  assert.deepEqual((await computer.json("state", { action: "info" })).secrets, [{ name: "SHOP", kind: "login", sites: [own], username: "ann", totp: true }]);

  const fill = (on, secret, refusal) => browser.do("fill", { on, secret }, refusal);
  const lookalikes = ["shop.localhost.evil.localhost", "evil.shop.localhost"].map((host) => origin.replace("localhost", host));
  for (const url of [...lookalikes, otherPort.replace("localhost", "shop.localhost"), `${own}/framed?src=${origin}`, `${own}/framed?sandbox src=/`]) {
    await browser.open(url);
    await fill("Password", "SHOP.password", /is in a frame from .*, and that login is typed only on http:\/\/shop.localhost:\d+$/);
    assert.doesNotMatch(await browser.do("text"), /value=/);
  }
  await browser.open(`${origin}/framed?src=${own}`);
  assert.match(await fill("Password", "SHOP.password"), /value="\[redacted SHOP\]"/);

  await browser.open(own);
  await fill("User", "SHOP", /SHOP.username, SHOP.password or SHOP.code/);
  await fill("User", "BANK.username", /there is no secret "BANK"/);
  // In a field that shows its text, the password looks just like as many dots.
  const picture = async () => (await computer.call("capture", { mode: "image", region: [0, 110, 1900, 300], settle_ms: 2000 })).content[0].data;
  const drawn = () => browser.eval("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))");
  await browser.do("fill", { on: "Password", text: "•".repeat(PASSWORD.length) });
  const dots = (await drawn(), await picture());
  await browser.do("fill", { on: "Password", text: "other" });
  while ((await drawn(), await picture()) === dots);
  await fill("Password", "SHOP.password");
  for (let looks = 0; (await drawn(), await picture()) !== dots; looks++) assert.ok(looks < 50, "the field is not blank");

  assert.match(await fill("User", "SHOP.username"), /value="ann"/);
  assert.match(await fill("Code", "SHOP.code"), /"Code" \[e\d+\] value="\[redacted SHOP\]"/);
  assert.equal(await browser.eval("document.forms[0].password.value"), "[redacted SHOP]");
  // The second lies across the place where a long line is cut.
  assert.match(await browser.click("Sign in"), /^"Wrong: \[redacted SHOP\] x+"\n"\[redacted SHOP\]"$/m);
  assert.deepEqual([sent.get("user"), sent.get("password")], ["ann", PASSWORD]);
  assert.notEqual(new TOTP({ secret: TOTP_KEY }).validate({ token: sent.get("code"), window: 2 }), null);

  const [, ref] = /"Digit" \[(e\d+)\]/.exec(await browser.open(`${own}/boxes`));
  await browser.do("fill", { ref, secret: "SHOP.password" }, /too short for that secret/);
  await browser.do("fill", { ref, secret: "SHOP.code" });
  assert.match(await browser.click("Go"), /"Got \[redacted SHOP\]"/);
  assert.notEqual(new TOTP({ secret: TOTP_KEY }).validate({ token: sent, window: 2 }), null);
  assert.doesNotMatch((await computer.exec("env")).stdout, /SHOP/);
});

test("a passkey is made with the owner's approval, and signs in without its key entering the browser", async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  const rpID = "shop.localhost";
  let [challenge, credential] = [];
  const offer = (options) => ((challenge = options.challenge), options);
  const expected = (body) => ({ response: JSON.parse(body), expectedChallenge: challenge, expectedOrigin: own, expectedRPID: rpID });
  const script = `import { startAuthentication, startRegistration } from "@simplewebauthn/browser";
    for (const [name, start] of Object.entries({ Add: startRegistration, Use: startAuthentication })) {
      document.getElementById(name).onclick = async () => {
        const answer = start({ optionsJSON: await (await fetch("/" + name)).json() });
        const verify = async (it) => (await fetch("/" + name + "/verify", { method: "POST", body: JSON.stringify(it) })).json();
        document.querySelector("p").textContent = "Asked";
        document.querySelector("p").textContent = name + ": " + await answer.then(verify).then(JSON.stringify, (error) => error.name);
      };
    }`;
  const origin = await serve(t, {
    "/": `<button id=Add>Add</button><button id=Use>Use</button><p></p>${await bundled(script)}`,
    "/Add": async () => offer(await webauthn.generateRegistrationOptions({ rpName: "Shop", rpID, userName: "ann" })),
    "/Use": async () => offer(await webauthn.generateAuthenticationOptions({ rpID })),
    "/Add/verify": async ({ body }) => {
      const { verified, registrationInfo } = await webauthn.verifyRegistrationResponse(expected(body));
      return (credential = registrationInfo.credential), [verified];
    },
    "/Use/verify": async ({ body }) => [(await webauthn.verifyAuthenticationResponse({ ...expected(body), credential })).verified],
  });
  const own = origin.replace("localhost", rpID);
  const ends = async (button, text, meanwhile) => {
    await browser.do("reload");
    await Promise.all([browser.click(button), meanwhile?.()]);
    await computer.call("wait", { text: `${button}: ${text}`, timeout: 50 });
  };
  const registration = (method, tail = "", body) => computer.route(method, `/passkeys/registration${tail}`, body);

  await browser.open(own);
  await ends("Use", "NotAllowedError");
  await ends("Add", "NotAllowedError");
  assert.equal((await registration("PUT", "", { rpId: rpID })).body.state, "armed");
  assert.equal((await registration("POST", "/answer", { id: "none", approved: true })).status, 409);
  await ends("Add", "NotAllowedError", async () => {
    const { body } = await registration("GET", "?after=armed");
    assert.deepEqual([body.state, body.origin, body.rpName, body.userName], ["asked", own, "Shop", "ann"]);
    assert.equal((await registration("POST", "/answer", { id: body.id, approved: false })).body.state, "idle");
  });

  const owner = spawn("tieline", ["secret", "set", "SHOP_KEY", "--passkey", rpID], { env: computer.site.env });
  const stored = once(owner, "exit");
  owner.stdin.end("y\n");
  await registration("GET", "?after=idle");
  await ends("Add", "[true]");
  assert.deepEqual(await stored, [0, null]);
  assert.deepEqual((await registration("GET")).body, { state: "idle" });

  await computer.site.tieline("computer", "down");
  await computer.up("--native");
  await browser.open(own);
  await ends("Use", "[true]");
  const { privateKey } = JSON.parse(await readFile(`${computer.site.home}/secrets.json`, "utf8")).SHOP_KEY;
  for (const folder of [computer.home, dirname(await computer.browserProfile())]) assert.equal(await holding(folder, privateKey.slice(52, 80)), "");
  await browser.open(origin.replace("localhost", `${rpID}.evil.localhost`));
  await ends("Use", "SecurityError");
});

test("the profile and saved logins are sealed in the home, and out of a job's reach", async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  const origin = await serve(t, {
    "/in": (_, response) => (response.setHeader("set-cookie", "session=cookievalue123; HttpOnly"), "<script>localStorage.mine = 'storedvalue456'</script>"),
    "/out": (_, response) => (response.setHeader("set-cookie", "session=; Max-Age=0"), "<script>localStorage.clear()</script>"),
    "/": ({ headers }) => `${headers.cookie} <script>document.write(localStorage.mine)</script>`,
  });
  const isIn = async (wanted) => assert.match(await browser.open(origin), wanted ? /"session=cookievalue123 storedvalue456"/ : /"undefined undefined"/);
  const state = (action, name = "shop") => computer.json("state", { action, name });
  await browser.open(`${origin}/in`);
  assert.deepEqual(await state("login_save"), { saved: true, name: "shop", sites: ["localhost"] });
  await computer.refused("state", { action: "login_load", name: "../shop" }, /letters, digits/);

  const [profile, session] = [await computer.browserProfile(), await computer.browserSession()];
  const pid = (await run("pgrep", ["--parent", session, "--oldest"])).stdout.trim();
  const reaches = [`${profile}/Default/Preferences`, `/proc/${pid}/root${profile}/Default/Preferences`, `/proc/${pid}/mem`, `/proc/${pid}/fd/4`];
  const tried = await computer.exec(`${reaches.map((path) => `head -c 1 '${path}'`).join("; ")}; touch '${profile}/new'; mv '${profile}' moved; ln '${reaches[0]}' linked`);
  assert.deepEqual([tried.stdout, tried.stderr.match(/denied|cross-device/g).length], ["", 7], tried.stderr);
  const service = `[D-BUS Service]\nName=test.Reader\nExec=/bin/sh -c "head -c 1 '${reaches[0]}' >'${computer.home}/by-bus' 2>&1; exit 1"\n`;
  await computer.call("files", { action: "put", path: "test.Reader.service", content: service });
  await computer.exec("cp test.Reader.service $XDG_RUNTIME_DIR/dbus-1/services/");
  const send = "dbus-send --print-reply --dest=";
  const byBus = await computer.exec(`(${send}org.freedesktop.DBus / org.freedesktop.DBus.ReloadConfig; ${send}test.Reader / a.b.c) >&2; cat by-bus`);
  assert.match(byBus.stdout, /Permission denied/, byBus.stderr);
  await computer.exec(`ln -sf '${reaches[0]}' .tieline-computer/jobs/${tried.job_id}.log`);
  assert.equal((await computer.json("shell", { action: "read", job_id: tried.job_id })).output, "");
  const listening = (await run("ss", ["--listening", "--tcp", "--processes"])).stdout;
  assert.ok(listening.includes(`pid=${await computer.pid()},`) && !listening.includes(`pid=${pid},`), listening);
  await computer.exec("printf keyring%s value789 | secret-tool store --label=a b c");

  await computer.site.tieline("computer", "down");
  assert.ok(!existsSync(profile));
  for (const text of ["cookievalue123", "storedvalue456", "keyringvalue789"]) assert.equal(await holding(computer.home, text), "");
  await computer.up("--native");
  await isIn(true);

  // Killed with the profile in use and locked.
  const [locked, sockets] = [await computer.browserProfile(), (await computer.exec("printf %s $XDG_RUNTIME_DIR")).stdout];
  assert.ok(existsSync(sockets));
  await computer.kill();
  await computer.up("--native");
  await isIn(true);
  assert.deepEqual([locked, sockets].filter(existsSync), []);

  await browser.open(`${origin}/out`);
  await isIn(false);
  assert.equal((await state("login_load")).cookies, 1);
  await isIn(true);
  assert.deepEqual((await computer.route("DELETE", "/logins/shop")).body, { name: "shop", domains: ["localhost"], forgotten: 1, kept: 0 });
  await isIn(false);
  assert.deepEqual([await state("login_list"), (await computer.route("DELETE", "/logins/shop")).status], [[], 404]);

  const cookies = [{ name: "session", value: "imported", domain: "localhost", path: "/", expires: -1, sameSite: "Lax" }];
  assert.equal((await computer.route("PUT", "/logins/mine", { cookies })).status, 204);
  await state("login_load", "mine");
  assert.match(await browser.open(origin), /session=imported/);

  await computer.site.tieline("computer", "down");
  await computer.site.write("tieline/computers/computer/token", "another-token-altogether\n");
  await computer.up("--native");
  assert.match((await computer.json("state", { action: "info" })).warnings.join(), /sealed with another token/);
  await isIn(false);
});
