/** A machine joins a hub behind TLS, with the owner's approval in real Chromium. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { createServer } from "node:tls";

import * as oauth from "oauth4webapi";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";
import { certify } from "./support/tls.js";
import { Person, PHONE } from "./support/viewer.js";

test("a machine joins through TLS, and a standard OAuth client can too", { timeout: 200_000 }, async (t) => {
  const [site, laptop] = [await Site.create(t), await Site.create(t)];
  const proxy = createServer(await certify(site), (near) => pipeline(near, connect(new URL(hub.url).port, "127.0.0.1"), near, () => {}));
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  site.cleanups.push(() => proxy.close());
  const origin = `https://localhost:${proxy.address().port}`;
  const hub = await site.start("tieline", ["serve", "--port", "0", "--json", "--public-url", origin]);
  const person = await Person.open(t, "about:blank", { ...PHONE, ignoreHTTPSErrors: true });

  await laptop.allowScripted();
  const on = ["agent", "on", "--foreground", "--hub", origin, "--name", "laptop"];
  await assert.rejects(laptop.tieline(...on), /certificate/i);
  const host = spawn("tieline", on, { env: { ...laptop.env, SSL_CERT_FILE: site.env.SSL_CERT_FILE }, stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(host, "exit");
  laptop.cleanups.push(() => (host.kill(), exited));
  const lines = createInterface(host.stdout)[Symbol.asyncIterator]();
  const link = (await lines.next()).value;
  await person.page.goto(link);
  await person.page.getByLabel("Paste the link").fill(await site.tieline("open"));
  await person.press("Sign in");
  await person.sees(new URL(link).searchParams.get("user_code"));
  await person.press("Allow");
  assert.equal((await lines.next()).value, `Linked to ${origin} as laptop.`);
  const app = await new App().connect(hub.mcp, await site.appToken());
  await app.call("host_request", { text: "Work" });
  assert.equal((await app.next("completed")).machine, "laptop");

  const server = await oauth.processDiscoveryResponse(new URL(origin), await oauth.discoveryRequest(new URL(origin), { algorithm: "oauth2" }));
  const as = [server, { client_id: "any" }];
  const offer = await oauth.processDeviceAuthorizationResponse(...as, await oauth.deviceAuthorizationRequest(...as, oauth.None(), { scope: "agent-vm", name: "dot" }));
  const collect = async () => oauth.processDeviceCodeResponse(...as, await oauth.deviceCodeGrantRequest(...as, oauth.None(), offer.device_code));
  await assert.rejects(collect(), { error: "authorization_pending" });
  await person.page.goto(offer.verification_uri);
  await person.page.getByLabel("The code").fill(offer.user_code.toLowerCase());
  await person.press("Continue");
  await person.sees("For seven days");
  await person.press("Allow");
  await person.sees("dot joins as an agent computer");
  assert.equal((await collect()).expires_in, 7 * 86400);
});
