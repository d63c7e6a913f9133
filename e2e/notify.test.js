/** Notifications, received by ntfy's own server and by a real SMTP server. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { SMTPServer } from "smtp-server";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";
import { certify } from "./support/tls.js";

async function listen(site, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  site.cleanups.push(() => (server.closeAllConnections?.(), server.close()));
  return (server.server ?? server).address().port;
}

async function startNtfy(site) {
  const probe = createServer();
  const address = `127.0.0.1:${await listen(site, probe)}`;
  await once(probe.close(), "close");
  const ntfy = spawn("ntfy", ["serve", "--listen-http", address], { env: site.env, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(ntfy, "exit");
  site.cleanups.push(() => (ntfy.kill(), exited));
  await Promise.race([once(ntfy.stderr, "data"), exited]);
  // It says that it listens a moment before it does.
  while (ntfy.exitCode === null && !(await fetch(`http://${address}/v1/health`).catch(() => {})));
  return `http://${address}`;
}

test("the owner hears of every question and of endings, at most once and never in the task's words", { timeout: 200_000 }, async (t) => {
  const site = await Site.create(t);
  const mailbox = new EventEmitter();
  const mails = on(mailbox, "mail");
  const smtp = new SMTPServer({
    ...(await certify(site)),
    secure: true,
    onAuth: ({ username, password }, _, done) => (password === "p@ss word" ? done(null, { user: username }) : done(new Error("Wrong password"))),
    onData: async (stream, { envelope }, done) => (mailbox.emit("mail", `${envelope.rcptTo[0].address}\n${await text(stream)}`), done()),
  });
  smtp.on("error", () => {});
  const [smtpPort, ntfy] = [await listen(site, smtp), await startNtfy(site)];
  const stream = await fetch(`${ntfy}/alerts/json`);
  const lines = createInterface(Readable.fromWeb(stream.body)).on("error", () => {})[Symbol.asyncIterator]();
  const pushed = async () => {
    for (let message; ; ) if ((message = JSON.parse((await lines.next()).value)).event === "message") return message;
  };
  const mailed = async () => (await mails.next()).value[0].replaceAll("=\r\n", "");

  await site.allowScripted();
  await site.write("tieline/config.toml", 'public_url = "https://tieline.example.com"');
  await assert.rejects(site.tieline("notify", "add", "ntfy", "alerts"), /an ntfy address is like/);
  await site.tieline("notify", "add", "ntfy", `${ntfy}/alerts`);
  let hub = await site.up();
  const addEmail = (password) => site.run("tieline", ["notify", "add", "email", "me@example.com", "--smtp", `smtps://localhost:${smtpPort}`, "--user", "me"], password);
  await addEmail("wrong");
  await assert.rejects(site.tieline("notify", "test", "email"), /email: not sent: .*Wrong password/);
  await addEmail("p@ss word\n");
  assert.match(await site.tieline("notify", "test"), /^email: sent to me@example.com\nntfy: sent to http/);
  assert.match((await pushed()).message + (await mailed()), /This is a test[^]*me@example.com[^]*This is a test/);

  // This one never answers, and holds up neither of the others.
  const unanswered = [];
  const silent = createServer(async (request) => (unanswered.push(JSON.parse(await text(request)).message), silent.emit("heard")));
  await site.tieline("notify", "add", "ntfy", `http://127.0.0.1:${await listen(site, silent)}/topic`, "--name", "silent");

  const app = await new App().connect(hub.mcp, await site.appToken());
  const { machine } = await app.call("host_request", { text: "Private plans\n@ask Private question?" });
  const told = async (task, what) => {
    const [push, mail, link] = [await pushed(), await mailed(), `https://tieline.example.com/tasks/${machine}/${task}`];
    assert.deepEqual([push.message, push.click], [`${task} on ${machine} ${what}`, link]);
    assert.ok(mail.includes(push.message) && mail.includes(link) && !/Private/.test(mail + JSON.stringify(push)), mail);
  };
  await told("T-001", "asks a question");
  await app.call("host_answer", { question: (await app.next("question")).question, text: "@ask Private again?" });
  await told("T-001", "asks a question");
  await app.call("host_answer", { question: (await app.next("question")).question, text: "Yes" });
  await app.next("completed");
  await told("T-001", "completed");
  await app.call("host_request", { text: "@exit 1" });
  await told("T-002", "failed");

  while (!unanswered.length) await once(silent, "heard");
  await hub.kill();
  const sentBefore = unanswered.length;
  silent.removeAllListeners("request").on("request", async (request, response) => (unanswered.push(JSON.parse(await text(request)).message), response.end(), silent.emit("heard")));
  await site.up();
  while (!unanswered.at(-1).includes("failed") || unanswered.length === sentBefore) await once(silent, "heard");
  assert.deepEqual(unanswered.map((message) => message.split(" ")[3]), ["asks", "asks", "completed", "failed"]);
  await site.tieline("host", "request", "@permit true");
  await told("T-003", "asks for permission");

  // A ledger's team has a channel of its own, so the next that is heard of is from after it.
  await site.tieline("host", "cancel", "T-003");
  await site.tieline("agent", "supervisor", "ledger");
  await site.tieline("task", "create", "The team's");
  await site.tieline("task", "emit", "--task", "T-004", "--kind", "primary_handoff", "--text", "Which?\n[options]\nA) One\nB) Two");
  await site.tieline("task", "set", "T-004", "status=completed", "evidence=Seen");
  await site.tieline("host", "request", "Taken only once the log has been read");
  await site.tieline("agent", "supervisor", "builtin");
  await site.tieline("host", "request", "@exit 2");
  await told("T-005", "failed");
  await site.tieline("host", "request", "Private sequel", "--after", "T-005");
  await told("T-006", "needs you");
});
