#!/usr/bin/env node
/** Runs the program in the package that npm chose for this system. Nothing is downloaded, and no install script runs. */
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const isWindows = process.platform === "win32";
const name = `tieline-${process.platform}-${process.arch}`;

/** @returns {string} */
function program() {
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/tieline${isWindows ? ".exe" : ""}`);
  } catch {
    console.error(`tieline: the package ${name} is missing. Install again without --omit=optional, or build it with cargo`);
    process.exit(1);
  }
}

const child = spawn(program(), process.argv.slice(2), { stdio: "inherit" });
// On Windows the console tells the child itself, and a signal from here would kill it outright.
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) process.on(signal, () => isWindows || child.kill(signal));
child.on("error", (error) => {
  console.error(`tieline: cannot start ${name}: ${error.message}`);
  process.exit(1);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
