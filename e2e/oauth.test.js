/** Connecting a chat app: the official SDK through a TLS proxy, with the owner's consent in real Chromium. */
import assert from "node:assert/strict";
import { test } from "node:test";

import * as sdk2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import jsQR from "jsqr";

import { run, Site } from "./support/site.js";
import { certify, proxyTo, serveTls } from "./support/tls.js";
import { Person, PHONE } from "./support/viewer.js";

/** What an app keeps between the steps of the flow. */
function provider(redirectUrl, client_name, clientMetadataUrl) {
  const kept = {};
  return {
    kept,
    redirectUrl,
    clientMetadataUrl,
    clientMetadata: { client_name, redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    state: () => "a state & more",
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
    redirectToAuthorization: (url) => void (kept.url = url.href),
  };
}

/** Reads a QR code as a camera would see it in a dark terminal, where each character is two squares. */
function scan(drawing) {
  const lines = drawing.split("\n").filter((line) => /^[█▀▄ ]+$/.test(line));
  const [width, height] = [lines[0].length * 4, lines.length * 8];
  const isLit = (x, y) => (y % 8 < 4 ? "█▀" : "█▄").includes(lines[y >> 3][x >> 2]);
  const pixels = Uint8ClampedArray.from({ length: width * height * 4 }, (_, at) => (isLit((at >> 2) % width, Math.floor(at / 4 / width)) ? 255 : 0));
  return jsQR(pixels, width, height, { inversionAttempts: "dontInvert" })?.data;
}

test("a chat app connects through a proxy, with the owner's consent", { timeout: 300_000 }, async (t) => {
  const site = await Site.create(t);
  const certificate = await certify(site);
  let [hub, proxyHeaders, fetches] = [undefined, {}, 0];
  const origin = await serveTls(site, certificate, proxyTo(() => ({ url: hub.url, headers: proxyHeaders })));
  const app = await serveTls(site, certificate, ({ url }, response) => {
    if (url !== "/client.json") return response.end("Back at the app");
    fetches++;
    response.end(JSON.stringify({ client_id: `${app}/client.json`, client_name: "Published", redirect_uris: [`${app}/back`] }));
  });
  await site.write("tieline/config.toml", 'trusted_hosts = ["localhost"]');
  await site.allowScripted();
  hub = await site.start("tieline", ["up", "--port", "0", "--json", "--public-url", origin]);
  const person = await Person.open(t, "about:blank", { ...PHONE, ignoreHTTPSErrors: true });
  const { page } = person;

  /** Presses a button of the consent page, and returns what the app is then given. */
  const decide = async (button) => {
    await person.press(button);
    await person.sees("Back at the app");
    const answer = new URL(page.url()).searchParams;
    assert.deepEqual([answer.get("state"), answer.get("iss")], ["a state & more", origin]);
    return answer;
  };

  await t.test("by a metadata document, fetched only for the owner, on protocol 2026-07-28 in code mode", async () => {
    const authProvider = provider(`${app}/back`, "Ignored", `${app}/client.json`);
    const transport = () => new sdk2.StreamableHTTPClientTransport(new URL(`${origin}/mcp/code`), { authProvider });
    const client = () => new sdk2.Client({ name: "e2e", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
    const first = transport();
    await assert.rejects(client().connect(first));
    await page.goto(authProvider.kept.url);
    await person.sees("Sign in to go on");
    assert.equal(fetches, 0);
    await page.getByLabel("Paste the link").fill(await site.tieline("open"));
    await person.press("Sign in");
    await person.sees("Published asks to use your machines. It is published by localhost.");
    await first.finishAuth(await decide("Allow"));

    const connected = client();
    await connected.connect(transport());
    assert.equal((await connected.listTools()).tools.length, 4);
    const { structuredContent } = await connected.callTool({ name: "bridge__execute", arguments: { tool: "bridge__machines" } });
    assert.equal(structuredContent.machines.length, 1);
    await connected.close();
  });

  await t.test("signed in by the QR code, which works once", async () => {
    await page.goto(`${origin}/settings`);
    await person.press("Sign out");
    await person.sees("This is a tieline hub");
    const { stdout, stderr } = await run("tieline", ["open", "--qr"], { env: site.env });
    assert.equal(scan(stderr), stdout.trim());
    await page.goto(stdout.trim());
    await person.sees("Needs you");
    assert.deepEqual((await page.context().cookies()).map(({ name, httpOnly, secure }) => [name, httpOnly, secure]), [["__Host-tieline", true, true]]);
    const session = await page.context().cookies();
    await page.context().clearCookies();
    await page.goto(stdout.trim());
    await person.sees("That link was used");
    await page.context().addCookies(session);
  });

  await t.test("by registering, then calls a tool, refreshes, and is disconnected", async () => {
    const name = "<img src=x onerror=alert(1)> Chat";
    const authProvider = provider(`${app}/back`, name);
    const transport = () => new StreamableHTTPClientTransport(new URL(`${origin}/mcp`), { authProvider });
    const [first, client] = [transport(), new Client({ name: "e2e", version: "1" })];
    await assert.rejects(client.connect(first), /Unauthorized/);
    await page.goto(authProvider.kept.url);
    await person.sees(name);
    assert.equal((await decide("Deny")).get("error"), "access_denied");
    await page.goto(authProvider.kept.url);
    await first.finishAuth((await decide("Allow")).get("code"));

    await client.connect(transport());
    const request = (text) => client.callTool({ name: "bridge__host_request", arguments: { text } });
    assert.equal((await request("@ask <b>Which?</b>")).structuredContent.task, "T-001");
    const old = authProvider.kept.tokens;
    // The token was given for the public address, and opens no other.
    assert.equal((await fetch(hub.mcp, { method: "POST", headers: { authorization: `Bearer ${old.access_token}` } })).status, 401);
    authProvider.kept.tokens = { ...old, access_token: "as if it had expired" };
    const { updates } = (await client.callTool({ name: "bridge__host_updates", arguments: { wait: 50, kinds: ["question"] } })).structuredContent;
    assert.notEqual(authProvider.kept.tokens.refresh_token, old.refresh_token);
    await page.goto(`${origin}/tasks/${updates[0].machine}/T-001`);
    await person.sees("<b>Which?</b>");

    const { apps } = JSON.parse(await site.tieline("apps", "list", "--json"));
    assert.deepEqual(apps.map((it) => [it.client, it.destination]), [[name, "localhost"], ["Published", "localhost"]]);
    await site.tieline("apps", "disconnect", apps[0].name);
    await page.goto(`${origin}/settings`);
    page.once("dialog", (dialog) => dialog.accept());
    await person.press("Disconnect");
    await person.sees("None yet. Connect a chat app");
    await assert.rejects(request("More"));
    await client.close();
  });

  await t.test("and doctor checks the address from outside", async () => {
    const doctor = async () => (await run("tieline", ["doctor"], { env: site.env }).catch((error) => error)).stdout;
    assert.match(await doctor(), /^ok +public .* leads here.*\nnote +public .*only port 443/m);
    proxyHeaders = { host: new URL(hub.url).host };
    assert.match(await doctor(), /^FIX +public .*pass on the Host header/m);
    proxyHeaders["x-forwarded-proto"] = "https";
    assert.match(await doctor(), /^ok +public/m);
    proxyHeaders = { authorization: "" };
    assert.match(await doctor(), /^FIX +public .*Authorization header/m);
    hub = { url: (await (await Site.create(t)).up()).url };
    assert.match(await doctor(), /^FIX +public .*does not lead to this hub/m);
  });
});
