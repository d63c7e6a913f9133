/** The hub against the official MCP conformance suite and the SDK for protocol 2026-07-28. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { glob, readFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

import { ROOT, Site } from "./support/site.js";

/** The scenarios for what the hub implements. The others need sessions, resources, prompts or the suite's own test tools. */
const SCENARIOS = {
  "2025-06-18": ["server-initialize", "ping", "tools-list"],
  "2025-11-25": ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"],
  "2026-07-28": ["server-stateless", "tools-list", "dns-rebinding-protection", "caching", "http-header-validation"],
};

/** Checks inside those scenarios that only a server with the suite's own test tools, or with those features, can meet. */
const NOT_FOR_US = new Set([
  "sep-2575-server-rejects-undeclared-capability",
  "sep-2575-missing-capability-http-400",
  "sep-2575-http-server-no-independent-requests-on-stream",
  "sep-2575-server-no-log-without-loglevel",
  "sep-2549-prompts-list-caching-hints",
  "sep-2549-resources-list-caching-hints",
  "sep-2549-resources-templates-list-caching-hints",
]);

/**
 * The suite has no way to send a token, so this passes its requests on unchanged but for that.
 * @param {Site} site
 * @param {string} target
 */
async function withToken(site, target) {
  const authorization = `Bearer ${await site.appToken()}`;
  const proxy = createServer((incoming, outgoing) => {
    const headers = [...incoming.rawHeaders, "Authorization", authorization];
    const onward = request(target, { method: incoming.method, headers }, (response) => {
      response.pipe(outgoing.writeHead(response.statusCode ?? 502, response.headers));
    });
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  site.cleanups.unshift(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (proxy.address()).port}/mcp`;
}

test("the official conformance suite", async (t) => {
  const site = await Site.create(t);
  const url = await withToken(site, (await site.up()).mcp);
  for (const [version, scenarios] of Object.entries(SCENARIOS)) {
    for (const scenario of scenarios) {
      await t.test(`${version} ${scenario}`, async () => {
        const results = join(site.folder, `${version}-${scenario}`);
        const args = ["server", "--url", url, "--scenario", scenario, "--spec-version", version, "--output-dir", results];
        // It exits with 1 over any failed check, and the checks are judged one by one below.
        await site.run(join(ROOT, "node_modules/.bin/conformance"), args).catch(() => {});
        const [file] = await Array.fromAsync(glob("*/checks.json", { cwd: results }));
        /** @type {{ id: string, status: string, errorMessage?: string }[]} */
        const checks = JSON.parse(await readFile(join(results, file), "utf8"));
        const failed = checks.filter(({ id, status }) => ["FAILURE", "WARNING"].includes(status) && !NOT_FOR_US.has(id));
        assert.deepEqual(failed.map(({ id, errorMessage }) => `${id}: ${errorMessage}`), []);
        assert.ok(checks.some(({ status }) => status === "SUCCESS"), JSON.stringify(checks));
      });
    }
  }
});

test("a client on protocol 2026-07-28 hands over work and hears back", async (t) => {
  const site = await Site.create(t);
  await site.commit({ "README.md": "" });
  await site.tieline("agent", "worker", "add", "scripted", "--", "scripted-worker");
  await site.tieline("agent", "allow", site.repo);
  const { mcp } = await site.up();

  const client = new Client({ name: "e2e", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  const requestInit = { headers: { authorization: `Bearer ${await site.appToken()}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(mcp), { requestInit }));
  site.cleanups.unshift(() => client.close());
  assert.ok((await client.listTools()).tools.some(({ name }) => name === "bridge__host_request"));

  await client.callTool({ name: "bridge__host_request", arguments: { text: "@sh touch new" } });
  /** @type {any} */
  const { structuredContent } = await client.callTool({ name: "bridge__host_updates", arguments: { wait: 50 } });
  assert.deepEqual(structuredContent.updates[0].evidence.files, ["new"]);
});
