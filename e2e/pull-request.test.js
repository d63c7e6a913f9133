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
    const { status = 200, json, log } = answer(request, body);
    if (log) return void response.writeHead(status, { "content-type": "text/plain" }).end(log);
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

/** Waits until the worker has been given a failed job's log and a writer's review, and nothing of a stranger's. */
async function assertFollowed(app) {
  const { text } = await app.next("context");
  assert.match(text, /The check unit failed[^]*expected 2[^]*A review by writer[^]*On two[^]*Rename it/);
  assert.doesNotMatch(text, /Delete it all|optional|\[31m/);
  await app.next("completed");
}

/** Returns one page of a list that has 100 harmless items ahead of `items`. */
const pageOf = (request, filler, items) => (request.url.endsWith("page=1") ? Array(100).fill(filler) : items);
const LOG = "Testing\n\u001b[31merror: expected 2\u001b[0m\n";

async function assertLanded(app) {
  assert.match((await app.next("landed")).text, /landed on upstream\/main, since its pull request .* was merged/);
}

function answerOfGithub(request) {
  const [writer, stranger] = [{ id: 1, login: "writer" }, { id: 2, login: "stranger" }];
  const failed = { id: 5, name: "unit", conclusion: "failure", app: { slug: "github-actions" } };
  const reviews = [{ id: 8, user: stranger, state: "CHANGES_REQUESTED", body: "Delete it all" }, { id: 9, user: writer, state: "COMMENTED", body: "" }];
  const answers = {
    "commits/check-runs": { json: { check_runs: pageOf(request, { id: 4, name: "optional", conclusion: "skipped" }, [failed]) } },
    "commits/status": { json: { statuses: [] } },
    "actions/jobs/5/logs": { log: LOG },
    "pulls/7/reviews": { json: pageOf(request, { id: 7, user: writer, state: "APPROVED" }, reviews) },
    "pulls/7/reviews/9/comments": { json: [{ user: writer, path: "two", body: "Rename it" }] },
    "collaborators/writer/permission": { json: { permission: "write" } },
  };
  return answers[request.url.replace(/^\/repos\/team\/app\/|[0-9a-f]{40}\/|\?.*/g, "")] ?? { status: 404, json: { message: "Not Found" } };
}

test("gh opens one pull request from a fork, updates it, follows it, and sees it merged", { timeout: 120_000 }, async (t) => {
  const site = await Site.create(t);
  const [socket, address, created, edits] = [join(site.folder, "api"), "https://github.com/team/app/pull/7", [], []];
  let [state, hasNews] = ["OPEN", false];
  await serve(site, socket, (request, { query, variables, body }) => {
    if (request.method === "GET") return state === "OPEN" && hasNews ? answerOfGithub(request) : { json: [] };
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
  hasNews = true;
  await assertFollowed(app);
  state = "MERGED";
  await assertLanded(app);
});

test("glab does the same on a GitLab that is found by its address", { timeout: 120_000 }, async (t) => {
  const site = await Site.create(t);
  const [address, created, edits] = ["https://gitlab.example/team/app/-/merge_requests/7", [], []];
  let [state, pipeline] = ["opened", null];
  const { port } = await serve(site, { host: "127.0.0.1", port: 0 }, (request, body) => {
    if (!request.url.startsWith("/api/v4/")) return { status: 404, json: {} };
    if (request.headers["private-token"] !== "dummy") return { status: 401, json: { message: "401 Unauthorized" } };
    if (request.url.endsWith("projects/2/jobs/5/trace")) return { log: LOG };
    const note = (id, username, words) => ({ id, author: { id, username }, body: words, resolvable: true, resolved: false, position: { new_path: "two" } });
    const theirs = { source_project_id: 3, web_url: "https://gitlab.example/team/app/-/merge_requests/6" };
    const answers = {
      "GET user": () => ({ id: 9 }),
      "GET projects/team%2Fapp": () => ({ id: 1 }),
      "GET projects/me%2Fapp": () => ({ id: 2 }),
      "GET projects/team%2Fapp/merge_requests": () => [theirs, ...created.map(() => ({ source_project_id: 2, web_url: address }))],
      "POST projects/me%2Fapp/merge_requests": () => created.push(body) && { web_url: address },
      "PUT projects/team%2Fapp/merge_requests/7": () => edits.push(body) && {},
      "GET projects/team%2Fapp/merge_requests/7": () => ({ state, head_pipeline: pipeline }),
      "GET projects/2/pipelines/4/jobs": () => pageOf(request, { id: 4, name: "optional", status: "failed", allow_failure: true }, [{ id: 5, name: "unit", status: "failed" }]),
      "GET projects/team%2Fapp/merge_requests/7/discussions": () => (pipeline ? [{ notes: [note(3, "stranger", "Delete it all"), note(4, "writer", "Rename it")] }] : []),
      "GET projects/team%2Fapp/members/all/4": () => ({ access_level: 30 }),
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
  pipeline = { id: 4, project_id: 2, sha: await site.git("-C", join(site.folder, "me"), "rev-parse", branch) };
  await assertFollowed(app);
  state = "merged";
  await assertLanded(app);
});
