/**
 * The real `gh` and `glab`, with real pushes from a fork, against stand-ins for the APIs of GitHub and GitLab.
 * The Rust tests have a real Gitea.
 */
import assert from "node:assert/strict";
import { once } from "node:events";
import { chmod } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";

async function serve(site, address, answer) {
  const api = createServer(async (request, response) => {
    const body = JSON.parse((await text(request)) || "{}");
    const { status = 200, json } = answer(request, body);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(json));
  }).listen(address);
  await once(api, "listening");
  site.cleanups.push(() => api.close());
  return api.address();
}

/** Has an app ask for a pull request from `me/app` to `team/app`, and then for an update to it. Returns the pushed branch. */
async function openAndUpdate(t, site, origin, address) {
  await site.allowScripted();
  for (const [remote, owner] of [["origin", "me"], ["upstream", "team"]]) {
    await site.git("clone", "--bare", ".", join(site.folder, owner));
    await site.git("remote", "add", remote, `${origin}/${owner}/app.git`);
    await site.git("config", `url.${join(site.folder, owner)}.insteadOf`, `${origin}/${owner}/app.git`);
  }
  const app = await new App().connect((await site.up()).mcp, await site.appToken());
  t.after(() => app.client.close());

  const land = async () => {
    await app.next("completed");
    await app.call("host_land", { task: "T-001", pull_request: true });
    assert.ok((await site.tieline("approve", (await app.next("question")).question)).includes(address));
    await app.next("landed");
  };
  await app.call("host_request", { text: '@sh touch one\n@tool commit_message {"message": "--web @file\\n\\n/merge"}' });
  await land();
  await app.call("host_followup", { task: "T-001", text: "@sh touch two" });
  await land();
  const branches = (owner) => site.git("-C", join(site.folder, owner), "branch", "--list", "tieline/T-001-*", "--format=%(refname:short)");
  const branch = await branches("me");
  assert.equal(await branches("team"), "");
  assert.match(await site.git("-C", join(site.folder, "me"), "ls-tree", "--name-only", branch), /one\n.*two/s);
  return { app, branch };
}

async function assertLanded(app) {
  assert.match((await app.next("landed")).text, /landed on upstream\/main, since its pull request .* was merged/);
}

test("gh opens one pull request from a fork, updates it, and sees it merged", { timeout: 120_000 }, async (t) => {
  const site = await Site.create(t);
  const [socket, address, created, edits] = [join(site.folder, "api"), "https://github.com/team/app/pull/7", [], []];
  let state = "OPEN";
  await serve(site, socket, (request, { query, variables, body }) => {
    if (request.method === "PATCH") return { json: edits.push([request.url, body]) && {} };
    if (query.includes("createPullRequest")) created.push(variables.input);
    const head = { headRefName: variables.headBranch ?? variables.headRefName, baseRefName: "main", isCrossRepository: true, state: "OPEN" };
    const from = (login, url) => ({ ...head, url, number: Number(url.at(-1)), headRepositoryOwner: { login } });
    const nodes = [from("stranger", "https://github.com/team/app/pull/6"), ...created.map(() => from("me", address))];
    const repository = { id: "R", name: "app", owner: { login: "team" }, viewerPermission: "READ", defaultBranchRef: { name: "main" } };
    Object.assign(repository, { pullRequests: { nodes }, pullRequest: { number: 7, state } });
    return { json: { data: { repository, createPullRequest: { pullRequest: { id: "P", url: address } } } } };
  });
  await site.write(".config/gh/config.yml", `version: "1"\nhttp_unix_socket: ${socket}\n`);
  site.env.GH_TOKEN = "dummy";

  const { app, branch } = await openAndUpdate(t, site, "https://github.com", address);
  const asked = created.map(({ title, baseRefName, headRefName }) => [title, baseRefName, headRefName]);
  assert.deepEqual(asked, [["--web @file", "main", `me:${branch}`]]);
  assert.match(created[0].body, /^\/merge\n\n.*\n\nTask: T-001/s);
  assert.deepEqual(edits.map(([path]) => path), ["/repos/team/app/pulls/7"]);
  state = "MERGED";
  await assertLanded(app);
});

test("glab does the same on a GitLab that is found by its address", { timeout: 120_000 }, async (t) => {
  const site = await Site.create(t);
  const [address, created, edits] = ["https://gitlab.example/team/app/-/merge_requests/7", [], []];
  let state = "opened";
  const { port } = await serve(site, { host: "127.0.0.1", port: 0 }, (request, body) => {
    if (!request.url.startsWith("/api/v4/")) return { status: 404, json: {} };
    if (request.headers["private-token"] !== "dummy") return { status: 401, json: { message: "401 Unauthorized" } };
    const theirs = { source_project_id: 3, web_url: "https://gitlab.example/team/app/-/merge_requests/6" };
    const answers = {
      "GET user": () => ({ id: 9 }),
      "GET projects/team%2Fapp": () => ({ id: 1 }),
      "GET projects/me%2Fapp": () => ({ id: 2 }),
      "GET projects/team%2Fapp/merge_requests": () => [theirs, ...created.map(() => ({ source_project_id: 2, web_url: address }))],
      "POST projects/me%2Fapp/merge_requests": () => created.push(body) && { web_url: address },
      "PUT projects/team%2Fapp/merge_requests/7": () => edits.push(body) && {},
      "GET projects/team%2Fapp/merge_requests/7": () => ({ state }),
    };
    const answer = answers[`${request.method} ${request.url.slice("/api/v4/".length).split("?")[0]}`];
    return answer ? { json: answer() } : { status: 404, json: { message: `404 ${request.url}` } };
  });
  const settings = `telemetry: false\nhosts:\n  127.0.0.1:${port}:\n    token: dummy\n    api_protocol: http\n`;
  await site.write(".config/glab-cli/config.yml", settings);
  await chmod(join(site.folder, ".config/glab-cli/config.yml"), 0o600);

  const { app, branch } = await openAndUpdate(t, site, `http://127.0.0.1:${port}`, address);
  const [{ description, ...rest }] = created;
  assert.deepEqual(rest, { source_branch: branch, target_branch: "main", target_project_id: "1", title: "--web @file" });
  assert.match(description, /^\\\/merge\n/, "a line that GitLab would obey is escaped");
  assert.deepEqual([created.length, edits.length], [1, 1]);
  state = "merged";
  await assertLanded(app);
});
