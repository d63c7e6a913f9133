/** The real `gh`, with a real push, against a stand-in for GitHub's GraphQL API on a socket of the test's. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";

const ADDRESS = "https://github.com/example/app/pull/7";

test("an approved landing opens one pull request, and a later one updates it", { timeout: 120_000 }, async (t) => {
  const site = await Site.create(t);
  const [socket, remote, created] = [join(site.folder, "api"), join(site.folder, "remote.git"), []];
  const api = createServer(async (request, response) => {
    const { query, variables } = await json(request);
    if (query.includes("createPullRequest")) created.push(variables.input);
    const nodes = created.map(({ headRefName, baseRefName }) => ({ url: ADDRESS, state: "OPEN", headRefName, baseRefName }));
    const repository = { id: "R", name: "app", owner: { login: "example" }, viewerPermission: "WRITE", defaultBranchRef: { name: "main" }, pullRequests: { nodes } };
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ data: { repository, createPullRequest: { pullRequest: { id: "P", url: ADDRESS } } } }));
  }).listen(socket);
  await once(api, "listening");
  site.cleanups.push(() => api.close());
  await site.write(".config/gh/config.yml", `version: "1"\nhttp_unix_socket: ${socket}\n`);
  site.env.GH_TOKEN = "dummy";

  await site.allowScripted();
  await site.git("clone", "--bare", ".", remote);
  await site.git("remote", "add", "origin", "https://github.com/example/app.git");
  await site.git("remote", "set-url", "--push", "origin", remote);
  const app = await new App().connect((await site.up()).mcp, await site.appToken());
  t.after(() => app.client.close());

  const land = async () => {
    const { evidence } = await app.next("completed");
    await app.call("host_land", { task: "T-001", pull_request: true });
    assert.ok((await site.tieline("approve", (await app.next("question")).question)).includes(ADDRESS));
    assert.equal(await site.git("-C", remote, "rev-parse", "tieline/T-001"), evidence.commit);
  };
  await app.call("host_request", { text: "--web Add one\n@sh touch one\n@say I added it." });
  await land();
  await app.call("host_followup", { task: "T-001", text: "@sh touch two" });
  await land();
  const asked = created.map(({ title, body, baseRefName, headRefName }) => [title, body, baseRefName, headRefName]);
  assert.deepEqual(asked, [["--web Add one", "I added it.\n\nTask: T-001", "main", "tieline/T-001"]]);
});
