/** MCP events, with `@ai-sdk/mcp` as the client and the receiver, and inbound hooks signed by their senders' own libraries. */
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { createMCPClient, experimental_createMCPEventWebhook as createMCPEventWebhook } from "@ai-sdk/mcp";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { sign } from "@octokit/webhooks-methods";
import { Webhook } from "standardwebhooks";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";
import { certify, serveTls } from "./support/tls.js";

const secretOf = (letter) => `whsec_${Buffer.alloc(32, letter).toString("base64")}`;

/** Things in the order that they came, which can be waited for. */
class Inbox extends EventEmitter {
  items = [];
  add = (item) => void (this.items.push(item), this.emit("item"));
  async next() {
    while (!this.items.length) await once(this, "item");
    return this.items.shift();
  }
}

async function start(t) {
  const site = await Site.create(t);
  const certificate = await certify(site);
  await site.write("tieline/config.toml", 'trusted_hosts = ["localhost"]');
  await site.allowScripted();
  const rig = { site, certificate, hub: await site.up(), token: await site.appToken() };
  rig.app = await new App().connect(rig.hub.mcp, rig.token);
  rig.rpc = async (method, params, token = rig.token) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return (await fetch(rig.hub.mcp, { method: "POST", headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }) })).json();
  };
  /** A receiver that passes verification, and answers deliveries as `answer` does. */
  rig.receiver = async (answer = (response) => response.end()) => {
    const inbox = new Inbox();
    const url = await serveTls(site, certificate, async (request, response) => {
      const raw = await text(request);
      const body = JSON.parse(raw);
      if (body.challenge) return response.end(JSON.stringify({ challenge: body.challenge }));
      inbox.add({ ...body, raw, headers: request.headers, response });
      answer(response, body);
    });
    const terms = (name, more) => ({ name, delivery: { mode: "webhook", url, secret: secretOf("a") }, ...more });
    return Object.assign(inbox, { url, terms, subscribe: async (name, more, token) => (await rig.rpc("events/subscribe", terms(name, more), token)).result });
  };
  return rig;
}

test("@ai-sdk/mcp lists, subscribes, receives, refreshes and replays, through a crash", { timeout: 200_000 }, async (t) => {
  const rig = await start(t);
  const [kept, events, attempts] = [new Map(), new Inbox(), new Inbox()];
  const store = {
    get: async (key) => kept.get(key),
    getById: async (id) => [...kept.values()].find((it) => it.id === id),
    set: async (it) => void kept.set(it.key, it),
    update: async (key, patch) => void Object.assign(kept.get(key) ?? {}, patch),
    delete: async (key) => void kept.delete(key),
  };
  const validatePayload = ({ definition, data }) => assert.ok(new AjvJsonSchemaValidator().getValidator(definition.payloadSchema)(data).valid);
  const webhook = createMCPEventWebhook({ store, validatePayload, onEvent: async ({ event }) => events.add(event) });
  let isDown = false;
  const url = await serveTls(rig.site, rig.certificate, async (request, response) => {
    const body = await text(request);
    if (isDown) return attempts.add(request.headers["webhook-id"]), response.writeHead(503).end();
    const answer = await webhook(new Request(`https://localhost${request.url}`, { method: "POST", headers: request.headers, body }));
    response.writeHead(answer.status).end(await answer.text());
  });
  const connect = async () => {
    const transport = { type: "http", url: rig.hub.mcp, headers: { authorization: `Bearer ${rig.token}` } };
    const client = await createMCPClient({ transport, experimental_events: { store } });
    t.after(() => client.close());
    return client.experimental_events;
  };
  let client = await connect();
  assert.deepEqual((await client.list()).events.map(({ name }) => name), ["host.task.question", "host.task.completed", "host.task.failed", "webhook.received"]);
  const delivery = { mode: "webhook", url };
  const asked = await client.subscribe({ name: "host.task.question", arguments: { project: "App" }, delivery, ttlMs: 3_600_000 });
  const done = await client.subscribe({ name: "host.task.completed", arguments: { task: "t-2" }, delivery, ttlMs: null });
  await client.subscribe({ name: "host.task.failed", delivery });
  assert.ok(done.refreshBefore === null && Math.abs(Date.parse(asked.refreshBefore) - Date.now() - 3_600_000) < 600_000);

  await rig.app.call("host_request", { text: "@ask Not for us?", project: "other" });
  await rig.app.call("host_answer", { question: (await rig.app.next("question")).question, text: "No" });
  await rig.app.next("completed");
  await rig.app.call("host_request", { text: "@ask Which?|This|That" });
  const question = await events.next();
  assert.deepEqual([question.name, question.data.task, question.data.question, question.data.options.length], ["host.task.question", "T-002", "Which?", 2]);
  const refreshed = await client.refresh({ id: asked.id });
  assert.ok(refreshed.id === asked.id && Date.parse(refreshed.refreshBefore) > Date.parse(asked.refreshBefore));

  isDown = true;
  await rig.app.call("host_answer", { question: question.data.questionId, choice: "A" });
  const id = await attempts.next();
  assert.equal(await attempts.next(), id);
  await rig.hub.kill();
  isDown = false;
  rig.hub = await rig.site.up();
  const completed = await events.next();
  assert.deepEqual([completed.eventId, completed.name, completed.data.task, completed.data.proof.branch], [id, "host.task.completed", "T-002", "tieline/T-002"]);

  client = await connect();
  await client.unsubscribe({ id: asked.id });
  const replay = { name: "host.task.question", arguments: { task: "T-002" }, delivery, cursor: asked.cursor };
  assert.equal((await client.subscribe(replay)).truncated, false);
  assert.equal((await events.next()).eventId, question.eventId);
  assert.equal((await client.subscribe({ ...replay, maxAgeMs: 1 })).truncated, true);
  assert.equal((await client.subscribe({ ...replay, cursor: "from elsewhere" })).truncated, true);
  await rig.site.tieline("host", "request", "@exit 1");
  assert.deepEqual([(await events.next()).name, events.items], ["host.task.failed", []]);
  assert.match(await rig.site.tieline("audit"), /\tlocal-app\tevents.subscribe\t-\t-\tlocalhost\tok/);
  assert.match(await rig.site.tieline("apps", "list"), /^local-app\ta token\t.*\n {2}host\.task\..* to localhost/);
});

test("an app has a hundred subscriptions, and can still renew them", { timeout: 200_000 }, async (t) => {
  const rig = await start(t);
  const receiver = await rig.receiver();
  const subscribe = (number) => rig.rpc("events/subscribe", receiver.terms("host.task.failed", { arguments: { task: `T-${number}` } }));
  for (let number = 1; number <= 100; number++) assert.equal((await subscribe(number)).error, undefined);
  assert.deepEqual((await subscribe(101)).error.data, { limit: "subscriptions", max: 100 });
  assert.equal((await subscribe(100)).error, undefined);
});

test("a bad callback is refused, with none of its own words", { timeout: 200_000 }, async (t) => {
  const rig = await start(t);
  const good = await rig.receiver();
  const refusal = async (params) => {
    const { error } = await rig.rpc("events/subscribe", params);
    assert.doesNotMatch(JSON.stringify(error), /private words/);
    return error.data?.reason ?? error.code;
  };
  const to = (url, secret = secretOf("a")) => good.terms("host.task.failed", { delivery: { mode: "webhook", url, secret } });
  for (const params of [to(good.url.replace("https", "http")), to(good.url.replace("localhost", "127.0.0.1")), to(good.url, "whsec_c2hvcnQ="), good.terms("host.task.failed", { arguments: { colour: "red" } })]) {
    assert.equal(await refusal(params), -32602);
  }
  assert.equal(await refusal(good.terms("host.task.nothing")), -32011);
  assert.equal((await rig.site.tieline("audit")).match(/\tevents.subscribe\t.*\trefused/g).length, 5);

  const answers = {
    "/wrong": (response) => response.end('{"challenge":"private words"}'),
    "/huge": (response, challenge) => response.end(JSON.stringify({ challenge, padding: "x".repeat(1 << 20) })),
    "/moved": (response) => response.writeHead(307, { location: good.url }).end(),
    "/broken": (response) => response.writeHead(500).end("private words"),
    "/slow": (response) => response.write("{"),
  };
  const bad = await serveTls(rig.site, rig.certificate, async (request, response) => answers[request.url](response, JSON.parse(await text(request)).challenge));
  const untrusted = await serveTls(rig.site, await certify(await Site.create(t)), (_, response) => response.end());
  const reasons = await Promise.all([...Object.keys(answers).map((path) => bad + path), untrusted].map((url) => refusal(to(url))));
  assert.deepEqual(reasons, ["challenge_failed", "challenge_failed", "http_4xx", "http_5xx", "timeout", "tls_error"]);
});

test("a slow receiver delays no other, and revoking, expiry and agent control stop deliveries", { timeout: 200_000 }, async (t) => {
  const rig = await start(t);
  const [slow, quick, gone, brief] = [await rig.receiver(() => {}), await rig.receiver(), await rig.receiver((response) => response.writeHead(410).end()), await rig.receiver()];
  const token = await rig.site.tieline("token", "create", "slow");
  const name = "host.task.question";
  await Promise.all([slow.subscribe(name, {}, token), quick.subscribe(name), gone.subscribe(name)]);
  const { refreshBefore } = await brief.subscribe(name, { ttlMs: 1 });
  // There is no event for the passing of a second.
  await new Promise((resolve) => setTimeout(resolve, Date.parse(refreshBefore) - Date.now() + 5));

  const ask = (words) => rig.site.tieline("host", "request", `@ask ${words}`);
  await ask("One?");
  const stuck = await slow.next();
  const cutOff = once(stuck.response, "close");
  const first = await quick.next();
  assert.ok(!stuck.response.closed && new Webhook(secretOf("a")).verify(first.raw, first.headers));
  await rig.site.tieline("token", "revoke", "slow");
  await cutOff;

  // While a secret is being changed, either one verifies.
  await rig.rpc("events/subscribe", { name, delivery: { mode: "webhook", url: quick.url, secret: secretOf("b") } });
  await ask("Two?");
  const second = await quick.next();
  for (const letter of "ab") assert.equal(new Webhook(secretOf(letter)).verify(second.raw, second.headers).data.question, "Two?");
  assert.deepEqual([(await gone.next()).data.question, (await gone.next()).data.question], ["One?", "Two?"]);
  // A refresh does not pass what may still be retried, so this shows that a 410 is not.
  assert.ok(Number((await gone.subscribe(name)).cursor) >= Number(first.cursor));

  await rig.app.call("settings_off");
  assert.equal((await rig.rpc("events/subscribe", quick.terms(name))).error.code, -32012);
  const task = (await ask("Three?")).split("\n")[0];
  await rig.site.tieline("host", "updates", "--task", task, "--kinds", "question", "--wait", "50");
  assert.deepEqual(quick.items, []);
  await rig.site.tieline("control", "on");
  assert.equal((await quick.next()).data.question, "Three?");
  assert.deepEqual([slow.items, brief.items], [[], []]);
});

test("an inbound hook takes GitHub's and Standard Webhooks' signatures, once each", { timeout: 200_000 }, async (t) => {
  const rig = await start(t);
  const [all, pulls] = [await rig.receiver(), await rig.receiver()];
  await all.subscribe("webhook.received");
  await pulls.subscribe("webhook.received", { arguments: { hook: "github", event: "pull_request" } });
  const github = JSON.parse(await rig.site.tieline("webhook", "add", "github", "--json"));
  const billing = JSON.parse(await rig.site.run("tieline", ["webhook", "add", "billing", "--secret", "--json"], secretOf("c")));
  const post = async ({ url }, body, headers) => {
    const response = await fetch(url, { method: "POST", body, headers });
    return response.ok ? (await response.json()).repeat : response.status;
  };
  const fromGitHub = async (body, event, secret = github.secret) =>
    post(github, body, { "x-hub-signature-256": await sign(secret, body), "x-github-event": event, "x-github-delivery": crypto.randomUUID() });
  const standard = (id, body, time = new Date()) =>
    post(billing, body, { "webhook-id": id, "webhook-timestamp": String(Math.floor(time / 1000)), "webhook-signature": new Webhook(secretOf("c")).sign(id, time, body) });

  const opened = JSON.stringify({ action: "opened", note: `ghp_${"a1".repeat(18)}` });
  const hidden = JSON.parse(await rig.site.tieline("webhook", "add", "hidden", "--no-apps", "--json"));
  const signed = { "x-hub-signature-256": await sign(hidden.secret, "{}") };
  assert.deepEqual([await post(hidden, "{}", signed), await post(hidden, "{}", signed)], [false, true]);
  const outcomes = [
    await fromGitHub(`payload=${encodeURIComponent('{"zen":"a b"}')}`, "ping"),
    await fromGitHub(opened, "pull_request", "forged"),
    await post(github, opened, {}),
    await fromGitHub(opened, "pull_request"),
    await fromGitHub(opened, "push"),
    await standard("old", "{}", new Date(Date.now() - 600_000)),
    await standard("one", JSON.stringify({ type: "invoice.paid", lines: "x".repeat(300_000) })),
    await standard("one", "{}"),
  ];
  assert.deepEqual(outcomes, [false, 401, 401, false, true, 401, false, true]);
  const [ping, pull, invoice] = [(await all.next()).data, (await all.next()).data, (await all.next()).data];
  assert.deepEqual([ping.body, pull.body, invoice.event, invoice.cut], ['{"zen":"a b"}', '{"action":"opened","note":"[masked]"}', "invoice.paid", true]);
  assert.deepEqual((await pulls.next()).data, pull);
  await rig.site.tieline("webhook", "rm", "billing");
  assert.deepEqual([await standard("two", "{}"), all.items, pulls.items], [404, [], []]);
});
