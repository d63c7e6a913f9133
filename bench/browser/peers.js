/** What the peers have in common: where they are installed, and the surroundings that each one runs in. */
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { display } from "../support/processes.js";

export const CHROMIUM_ARGS = [
  // Chromium refuses to run as root with its sandbox, and without it a peer is no slower.
  "--no-sandbox",
  // There is no window manager to maximize the window.
  "--window-position=0,0",
  "--window-size=1920,1080",
  // Chromium's own background requests would leave the machine and add noise.
  "--host-resolver-rules=MAP * ~NOTFOUND,EXCLUDE 127.0.0.1",
];

/** @param {string} name The peer's package. */
export function installed(name) {
  const folder = join(import.meta.dirname, "../node_modules", name);
  const { version, bin } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  return { folder, version, program: join(folder, Object.values(bin)[0]) };
}

/**
 * A screen and a home of the peer's own, so that no window covers it and none of the user's settings apply.
 * @param {import("./tool.js").Place} place
 */
export async function environment({ cleanups, folder }) {
  return { PATH: process.env.PATH ?? "", HOME: folder, TMPDIR: folder, DISPLAY: await display(cleanups) };
}
