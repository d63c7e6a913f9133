/** Fetches MiniWoB++ from PyPI, and serves its pages on loopback so that each one starts a seeded episode by itself. */
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { basename, extname, join, resolve } from "node:path";
import { promisify } from "node:util";

export const VERSION = "1.1.0";

const CACHE = resolve(import.meta.dirname, "../../target/tools/miniwob");
const SCRIPT_PATH = "/benchmark.js";

/** @type {Record<string, string>} */
const CONTENT_TYPES = {
  ".css": "text/css",
  ".gif": "image/gif",
  ".html": "text/html; charset=utf-8",
  ".jpg": "image/jpeg",
  ".js": "text/javascript; charset=utf-8",
  ".png": "image/png",
  ".svg": "image/svg+xml",
};

/** It runs after the page's own `onload`, and gives the episode an hour in place of a few seconds. */
const START_EPISODE = `<script>
addEventListener("load", () => {
  core.EPISODE_MAX_TIME = 3600000;
  Math.seedrandom(new URLSearchParams(location.search).get("seed") ?? "1");
  core.startEpisodeReal();
});
</script>`;

/** Returns the folder of the wheel's web files, which it downloads and unpacks the first time. */
async function fetched() {
  const folder = join(CACHE, VERSION);
  if (existsSync(folder)) return folder;
  await mkdir(CACHE, { recursive: true });
  const scratch = await mkdtemp(join(CACHE, "download-"));
  /** @param {string[]} args */
  const python = (...args) => promisify(execFile)("python3", ["-m", ...args], { cwd: scratch });
  try {
    await python("pip", "download", "--no-deps", "--only-binary=:all:", `miniwob==${VERSION}`);
    await python("zipfile", "--extract", `miniwob-${VERSION}-py3-none-any.whl`, ".");
    // The folder appears whole or not at all, so an interrupted download is never taken for a finished one.
    await rename(join(scratch, "miniwob/html"), folder);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
  return folder;
}

/**
 * @param {import("../support/cleanups.js").Cleanups} cleanups
 * @param {string} [script] JavaScript for every page to run before its own.
 * @returns {Promise<{ pages: string[], url: (page: string, seed?: number | string) => string }>} A page's name has no
 *   extension. Once its episode ends, `WOB_DONE_GLOBAL` is true and `WOB_RAW_REWARD_GLOBAL` holds the reward.
 */
export async function startMiniwob(cleanups, script) {
  const folder = await fetched();
  /** @param {string} html */
  const prepared = (html) => (script ? html.replace("<script", `<script src="${SCRIPT_PATH}"></script><script`) : html) + START_EPISODE;
  const server = createServer(async (request, response) => {
    // Parsing resolves every `..`, so the path stays inside the folder.
    const path = URL.parse(request.url ?? "", "http://127.0.0.1")?.pathname ?? "/";
    const body = path === SCRIPT_PATH ? script : await readFile(join(folder, path)).catch(() => undefined);
    if (!body) return response.writeHead(404).end();
    response.writeHead(200, { "content-type": CONTENT_TYPES[extname(path)] ?? "application/octet-stream" });
    response.end(/^\/miniwob\/.*\.html$/.test(path) ? prepared(`${body}`) : body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  cleanups.defer(() => server.close().closeAllConnections());
  const origin = `http://127.0.0.1:${server.address().port}`;
  const files = await readdir(join(folder, "miniwob"));
  return {
    pages: files.filter((file) => file.endsWith(".html")).map((file) => basename(file, ".html")).sort(),
    url: (page, seed) => `${origin}/miniwob/${page}.html${seed === undefined ? "" : `?seed=${encodeURIComponent(seed)}`}`,
  };
}
