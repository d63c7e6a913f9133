/** The computer, from the release build. */
import { randomBytes } from "node:crypto";
import { resolve } from "node:path";

import { serve } from "./processes.js";

const PROGRAM = resolve(import.meta.dirname, "../..", process.env.CARGO_TARGET_DIR || "target", "release/tieline-computer");

/**
 * @param {import("./cleanups.js").Cleanups} cleanups
 * @param {string} home
 * @returns {Promise<{ url: string, mcp: string, token: string }>}
 */
export async function startComputer(cleanups, home) {
  const token = randomBytes(24).toString("hex");
  const ready = await serve(cleanups, PROGRAM, [], {
    PATH: process.env.PATH,
    HOME: home,
    TIELINE_COMPUTER_TOKEN: token,
    TIELINE_COMPUTER_ADDR: "127.0.0.1:0",
    TIELINE_COMPUTER_HOME: home,
    TIELINE_COMPUTER_SCREEN: "1920x1080",
  });
  return { ...JSON.parse(ready), token };
}
