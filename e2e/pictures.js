/**
 * Makes the README's picture of the dashboard, from the debug build and the scripted worker: node e2e/pictures.js
 * Given a folder, it also saves every page there, empty and full, light and dark, on a phone and on a desktop.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";

import { App } from "./support/app.js";
import { ROOT, Site } from "./support/site.js";
import { DESKTOP, Person, PHONE } from "./support/viewer.js";

const PARSER = `/** A date as people type it, in ISO form. */
export function parse(text) {
  const parts = text.split("/");
  return parts.join("-");
}
`;
const FIXED = PARSER.replace('parts.join("-")', 'parts.map(pad).join("-")') + '\nconst pad = (part) => part.padStart(2, "0");\n';
const CHECK = `import assert from "node:assert";
import { parse } from "./date.mjs";

assert.equal(parse("2026/3/5"), "2026-03-05");
`;
/** @param {object} update */
const tell = (update) => `@update ${JSON.stringify(update)}`;
/** @param {string} title */
const did = (title) => tell({ sessionUpdate: "tool_call", toolCallId: title, title, status: "completed" });

test("pictures", async (t) => {
  const site = await Site.create(t);
  const [folder] = process.argv.slice(2);
  await site.allowScripted();
  await site.commit({ "date.mjs": PARSER });
  await site.tieline("agent", "allow", site.repo, "--check", "node --test");
  const hub = await site.start("tieline", ["serve", "--port", "0", "--json"]);
  const app = await new App().connect(hub.mcp, await site.appToken());
  t.after(() => app.client.close());
  const { page } = await Person.open(t, await site.tieline("open"), PHONE);
  await page.getByRole("heading", { name: "Needs you" }).waitFor();

  /**
   * @param {string} label
   * @param {string[]} paths
   */
  const saveAll = async (label, paths) => {
    for (const [index, path] of folder ? paths.entries() : []) {
      await page.goto(hub.url + path);
      for (const [name, { viewport }] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
        await page.setViewportSize(viewport);
        for (const colorScheme of ["dark", "light"]) {
          await page.emulateMedia({ colorScheme });
          await page.screenshot({ path: join(folder, `${label}-${name}-${colorScheme}-${index}.png`), scale: "css", fullPage: true });
        }
      }
    }
  };
  const places = ["/", "/tasks", "/new", "/mailbox", "/machines", "/settings", "/audit"];
  await saveAll("empty", places);

  await site.write("laptop.token", await site.tieline("token", "create", "laptop", "--scope", "machine"));
  const env = { ...site.env, TIELINE_TOKEN_FILE: join(site.folder, "laptop.token") };
  const host = spawn("tieline", ["agent", "run", "--hub", hub.url], { env, stdio: ["ignore", "pipe", "inherit"] });
  site.cleanups.unshift(() => (host.kill(), once(host, "exit")));
  await once(host.stdout, "data");

  /** The worker's part is in a file, so that the request reads as one. */
  const work = async (text, script, kind) => {
    await site.write("script", script.join("\n"));
    await app.call("host_request", { text });
    return app.next(kind);
  };
  await work("Update the copyright year", ["@sh echo 2026 > YEAR"], "completed");
  await site.tieline("land", "T-001");
  await site.write("date.mjs", FIXED);
  await site.write("date.test.mjs", CHECK);
  const entries = ["Read the parser", "Add a test", "Fix what it finds"].map((content) => ({ content, priority: "medium", status: "completed" }));
  const steps = [tell({ sessionUpdate: "plan", entries }), did("Read date.mjs"), did("Write date.test.mjs"), did("Edit date.mjs")];
  const summary = "@say The new test found a bug: `2026/3/5` was **not padded**. I fixed it.";
  await work("Add a test for the date parser", [...steps, '@sh cp "$SITE"/*.mjs .', summary], "completed");
  await work("Speed up the import", ["@exit 1"], "failed");
  await work("Upgrade the router", ["@permit npm install router@7"], "question");
  await site.tieline("send", "Is the build green?");
  await site.tieline("reply", "1", "Yes, as of `cb52697`.");
  await site.tieline("send", "Then tag the release.");

  const task = "/tasks/laptop/T-002";
  await page.goto(`${hub.url}${task}/review`);
  await page.locator(".line.add > button").first().click();
  await page.getByRole("textbox", { name: "Comment" }).fill("A year of two digits should be refused, not padded.");
  await page.getByRole("button", { name: "Add to the review" }).click();
  await page.locator("#diff .comment").waitFor();
  await saveAll("full", [...places, task, `${task}/review`, "/tasks/laptop/T-003", "/nowhere"]);
  await work("Show times in the order history", ["@ask Which time zone should they be in?|The customer's|UTC"], "question");
  await saveAll("asking", ["/", "/tasks/laptop/T-005"]);
  await site.tieline("host", "cancel", "T-005");
  let row = "";
  for (const [path, colorScheme] of [["/", "light"], [task, "light"], [`${task}/review`, "dark"]]) {
    await page.emulateMedia({ colorScheme });
    await page.goto(hub.url + path);
    if (path.endsWith("/review")) await page.locator(".files").evaluate((list) => globalThis.scrollBy(0, list.getBoundingClientRect().top - 80));
    row += `<img width="390" style="border: 1px solid #8886; border-radius: 20px" src="data:image/png;base64,${(await page.screenshot()).toString("base64")}">`;
  }
  const sheet = await page.context().browser().newPage({ viewport: { width: 1240, height: 850 } });
  await sheet.setContent(`<body style="display: flex; justify-content: space-between; align-items: start; margin: 2px">${row}`);
  await sheet.screenshot({ path: join(ROOT, "docs/images/dashboard.png"), omitBackground: true });
});
