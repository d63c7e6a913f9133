/** The repositories that bench/start.js measures in. */
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { PROJECTS, unpack } from "../../field/projects.js";

const UNPACKED_FILES = 10_000;
const FILES_IN_A_FOLDER = 50;

/**
 * @typedef {object} Project
 * @property {(site: import("../../e2e/support/site.js").Site) => Promise<string[]>} create Commits it, and returns its rules.
 * @property {string} edit The shell command with which the worker changes it.
 */

/**
 * Writes distinct files of about 2 KB.
 * @param {string} top
 * @param {number} count
 */
function writeFiles(top, count) {
  for (let number = 0; number < count; number += 1) {
    const folder = join(top, `part${Math.floor(number / FILES_IN_A_FOLDER)}`);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `file${number}.js`), `export const value = "${top} ${number}";\n`.repeat(2000 / (top.length + 30)));
  }
}

/**
 * A repository of this many files, whose setup unpacks 10,000 more.
 * @param {number} files
 * @returns {Project}
 */
export const generatedProject = (files) => ({
  edit: "echo // $RANDOM$RANDOM >> src/part0/file0.js",
  async create(site) {
    const archive = join(site.folder, "packages.tar");
    writeFiles(join(site.repo, "src"), files);
    writeFiles(join(site.repo, "node_modules"), UNPACKED_FILES);
    await site.run("tar", ["-cf", archive, "-C", site.repo, "node_modules"]);
    await site.run("git", ["config", "--global", "gc.auto", "0"]);
    await site.commit({ ".gitignore": "node_modules\n" });
    await site.git("gc", "--quiet");
    return ["--setup", `tar -xf '${archive}'`, "--readable", archive, "--check", "true"];
  },
});

/**
 * One of the real projects of scripts/field, with the setup and the check that tieline finds.
 * @param {string} name
 * @returns {Project}
 */
export function fieldProject(name) {
  const project = PROJECTS.find((known) => known.name === name);
  assert.ok(project);
  return {
    edit: `echo '${project.registry === "pypi" ? "#" : "//"}' $RANDOM$RANDOM >> ${project.addsTest.file}`,
    create: (site) => unpack(project, site).then(() => []),
  };
}
