/** Finds and starts the programs that the tools need. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";

/** @param {string} name */
export function onPath(name) {
  const found = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)).find(existsSync);
  if (!found) throw new Error(`${name} is not on the PATH`);
  return found;
}

/**
 * Starts a program that prints a line when it is ready, and returns that line.
 * @param {import("./cleanups.js").Cleanups} cleanups
 * @param {string} program
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} [env]
 * @returns {Promise<string>}
 */
export async function serve(cleanups, program, args, env) {
  const child = spawn(program, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  await once(child, "spawn");
  const exited = once(child, "exit");
  cleanups.defer(() => (child.kill("SIGTERM"), exited));
  let errors = "";
  child.stderr.on("data", (data) => (errors += data));
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited.then(() => [])]);
  if (line === undefined) throw new Error(`${program} ended before it was ready: ${errors}`);
  return line;
}

/**
 * Starts an X server on a free display, and returns that display's name.
 * @param {import("./cleanups.js").Cleanups} cleanups
 */
export async function display(cleanups) {
  return `:${await serve(cleanups, "Xvfb", ["-displayfd", "1", "-screen", "0", "1920x1080x24", "-nolisten", "tcp", "-noreset"])}`;
}
