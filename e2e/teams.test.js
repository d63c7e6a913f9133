/** Replicas and accounts, with what only a browser or another server can show: sign-in, the viewer and deliveries. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import Provider from "oidc-provider";

import { App } from "./support/app.js";
import { freePort } from "./support/cluster.js";
import { Computer } from "./support/computer.js";
import { ROOT, run, Site } from "./support/site.js";
import { certify, proxyTo, serveTls } from "./support/tls.js";
import { DESKTOP, Person } from "./support/viewer.js";

const OPTIONS = { timeout: 300_000 };

/** @param {import("node:test").TestContext} t */
async function onPostgres(t) {
  const { TIELINE_TEST_POSTGRES: server, TIELINE_TEST_POSTGRES_BIN: programs } = process.env;
  assert.ok(server, "this test needs PostgreSQL; run it through scripts/test");
  const [site, name] = [await Site.create(t), `test_${randomUUID().slice(0, 8)}`];
  await run(`${programs}/psql`, [server, "--command", `CREATE DATABASE ${name}`]);
  site.env.TIELINE_DATABASE_URL = server.replace("/postgres?", `/${name}?`);
  return { site, replica: () => site.start("tieline", ["serve", "--port", "0", "--json"]) };
}

test("members sign in through the team's provider, at whichever replica the browser comes back to", OPTIONS, async (t) => {
  const { site, replica } = await onPostgres(t);
  const [certificate, hubs] = [await certify(site), []];
  const origin = await serveTls(site, certificate, (request, response) => proxyTo(() => hubs[Number(request.url.startsWith("/sso/"))])(request, response));
  const issuer = await serveTls(site, certificate, (request, response) => provider.callback()(request, response));
  site.env.TIELINE_OIDC_SECRET = "a secret: with & signs";
  // Entra's word is in its ID token alone. Okta's is only at its userinfo endpoint.
  const vouch = (sub, use) => {
    if (sub.endsWith("entra")) return use === "id_token" ? { xms_edov: true } : {};
    return use === "userinfo" ? { email_verified: !sub.endsWith("unverified") } : {};
  };
  const provider = new Provider(issuer, {
    clients: [{ client_id: "tieline", client_secret: site.env.TIELINE_OIDC_SECRET, redirect_uris: [`${origin}/sso/callback`] }],
    claims: { email: ["email", "email_verified", "xms_edov"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    // A login is an address, and then perhaps a word that makes it another user's.
    findAccount: (_, sub) => ({ accountId: sub, claims: (use) => ({ sub, email: sub.split(" ")[0], ...vouch(sub, use) }) }),
  });
  await site.write("tieline/config.toml", `public_url = "${origin}"\nrate_burst = 40\nrate_per_second = 1\n[oidc]\nissuer = "${issuer}"\nclient_id = "tieline"\ndomains = ["Team.example"]`);
  hubs.push(await replica(), await replica());
  await site.tieline("account", "add", "guest", "--email", "guest@other.example");

  const person = await Person.open(t, "about:blank", { ...DESKTOP, ignoreHTTPSErrors: true });
  const { page } = person;
  await page.route((url) => url.hostname !== "localhost", (route) => route.abort());
  const signIn = async (/** @type {string} */ login, /** @type {string} */ outcome) => {
    await page.context().clearCookies();
    await page.goto(`${origin}/settings`);
    await page.getByRole("link", { name: "Sign in with your team's account" }).click();
    await page.locator("[name=login]").fill(login);
    await page.locator("[name=password]").fill("any");
    await page.getByRole("button", { name: "Sign-in" }).click();
    await page.getByRole("button", { name: "Continue" }).click();
    await person.sees(outcome);
  };
  await signIn("Guest@other.example", "Account guest");
  await signIn("guest@other.example successor", "belongs to another of the provider's users");
  await signIn("stranger@other.example", "has no account here");
  await signIn("dev@team.example unverified", "vouches for no email address");
  await signIn("dev@team.example entra", "Account dev");
  for (const { url } of hubs) {
    for (let stranger = 0; stranger < 60; stranger++) {
      const left = await fetch(`${url}/sso`, { redirect: "manual" });
      const state = new URL(left.headers.get("location")).searchParams.get("state");
      await fetch(`${url}/sso/callback?error=made-up&state=${state}`, { headers: { cookie: left.headers.get("set-cookie").split(";")[0] } });
      await fetch(`${url}/mcp`, { method: "POST" });
    }
  }
  await signIn("guest@team.example", "Account guest-2");

  await page.getByText("Add a token").click();
  await page.getByLabel("Name").fill("laptop");
  await person.press("Make token");
  const app = await new App().connect(`${origin}/mcp`, await page.locator("#outcome pre").innerText());
  assert.deepEqual((await app.call("machines")).machines, []);
  await app.client.close();

  await page.goto(`${origin}/sso/callback?code=any&state=another`);
  await person.sees("not started in this browser");
  await site.tieline("account", "disable", "guest-2");
  await signIn("guest@team.example", "your account is disabled");
});

test("a desktop is relayed between replicas, and a delivery outlasts the one that was making it", OPTIONS, async (t) => {
  const { site, replica } = await onPostgres(t);
  const [certificate, calls] = [await certify(site), new EventEmitter()];
  const arrivals = on(calls, "call");
  const receiver = await serveTls(site, certificate, async (request, response) => {
    const { challenge, name } = JSON.parse(await text(request));
    if (challenge) response.end(JSON.stringify({ challenge }));
    else calls.emit("call", { name, id: request.headers["webhook-id"], response });
  });
  await site.write("tieline/config.toml", 'trusted_hosts = ["localhost"]');
  await site.allowScripted();
  await site.tieline("agent", "allow", site.repo, "--computer", "native");

  // It is alone when the subscription is made, so the deliveries are its to make.
  const courier = await replica();
  const delivery = { mode: "webhook", url: receiver, secret: `whsec_${Buffer.alloc(32).toString("base64")}` };
  const headers = { authorization: `Bearer ${await site.appToken()}`, "content-type": "application/json" };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "events/subscribe", params: { name: "host.task.completed", delivery } });
  assert.ok((await (await fetch(courier.mcp, { method: "POST", headers, body })).json()).result.id);
  const [near, far] = [await replica(), await replica()];
  await site.write("tieline/machine.token", await site.tieline("token", "create", "box", "--scope", "machine"));
  const host = spawn("tieline", ["agent", "run", "--hub", far.url], { env: site.env, stdio: ["ignore", "pipe", "inherit"] });
  site.cleanups.unshift(() => (host.kill(), once(host, "exit")));
  await once(host.stdout, "data");

  // The app comes through HAProxy, as `deploy/` sets it up.
  const port = await freePort();
  const settings = (await readFile(join(ROOT, "deploy/haproxy.cfg"), "utf8")).replace("20000", "100").replace("bind :8790", `bind 127.0.0.1:${port}`);
  await site.write("haproxy.cfg", settings.replace("hub-1:8790", new URL(near.url).host).replace("hub-2:8790", new URL(far.url).host));
  const balancer = spawn("haproxy", ["-q", "-db", "-f", "haproxy.cfg"], { cwd: site.folder, env: { PATH: `${process.env.PATH}:/usr/sbin` }, stdio: "inherit" });
  site.cleanups.push(() => balancer.kill());
  while (!(await fetch(`http://127.0.0.1:${port}/v1/ready`).catch(() => null))?.ok) await setTimeout(50);
  const app = await new App().connect(`http://127.0.0.1:${port}/mcp`, await site.appToken());
  t.after(() => app.client.close());

  await app.call("host_request", { text: '@tool state {"action": "ask_person", "text": "Sign in, please."}' });
  await app.next("question");
  const person = await Person.open(t, (await site.tieline("open")).replace(courier.url, near.url), DESKTOP);
  await person.page.getByRole("link", { name: "Take control" }).click();
  await person.sees("Sign in, please.");
  await person.sees("you're driving");
  await person.page.reload();
  await person.sees("waiting for you");
  const computer = await Computer.throughHub(site, near.url, { task: "T-001" });
  await computer.call("shell", { action: "launch", command: "xterm -T Reached -e cat" });
  await computer.call("wait", { text: "Reached" });
  await person.press("I can't");
  await app.next("completed");

  const [cutShort] = (await arrivals.next()).value;
  await courier.kill();
  const [again] = (await arrivals.next()).value;
  assert.deepEqual([again.name, again.id], ["host.task.completed", cutShort.id]);
  again.response.end();
  await app.call("host_followup", { task: "T-001", text: "More" });
  assert.notEqual((await arrivals.next()).value[0].id, again.id, "only one replica took it over");
});
