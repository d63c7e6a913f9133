/** Real projects with their own test suites, as their registries ship them, and two changes to each. */
import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";

/** @typedef {{ file: string, from: string, to: string }} Edit `from` occurs once in the file. */
/**
 * @typedef {object} Project
 * @property {string} name
 * @property {"npm" | "pypi" | "crates"} registry
 * @property {string} version
 * @property {"claude" | "codex"} agent
 * @property {Record<string, string>} [addedFiles] Committed with it.
 * @property {Edit} addsTest
 * @property {RegExp} proof What the check prints only if it ran the added test.
 * @property {Edit} breaksTest
 */

/**
 * An edit that puts `text` before the line that starts with `anchor`.
 * @param {string} file
 * @param {string} anchor
 * @param {string} text
 * @returns {Edit}
 */
const before = (file, anchor, text) => ({ file, from: anchor, to: `${text}\n\n${anchor}` });

/** @type {Project[]} */
export const PROJECTS = [
  {
    name: "fastq",
    registry: "npm",
    version: "1.19.1",
    agent: "claude",
    addsTest: before("test/test.js", "test('worker execution',", "test('a new queue is idle', function (t) {\n  t.plan(1)\n  t.ok(buildQueue(function () {}, 1).idle())\n})"),
    proof: /a new queue is idle/,
    breaksTest: { file: "queue.js", from: "    return counter\n", to: "    return counter + 1\n" },
  },
  {
    name: "secure-json-parse",
    registry: "npm",
    version: "4.0.0",
    agent: "codex",
    addsTest: before("test/index.test.js", "test('safeParse',", "test('parses an empty list', t => {\n  t.deepEqual(j.parse('[]'), [])\n  t.end()\n})"),
    proof: /parses an empty list/,
    breaksTest: { file: "index.js", from: "options.protoAction) || 'error'", to: "options.protoAction) || 'ignore'" },
  },
  {
    name: "cachetools",
    registry: "pypi",
    version: "6.2.0",
    agent: "claude",
    addsTest: before("tests/test_keys.py", "class CacheKeysTest", "def test_an_empty_key():\n    assert cachetools.keys.hashkey() == ()\n"),
    proof: /tests\/test_keys\.py \.{6} /,
    breaksTest: { file: "src/cachetools/keys.py", from: "return _HashedTuple(args)", to: "return _HashedTuple(())" },
  },
  {
    name: "click",
    registry: "pypi",
    version: "8.3.0",
    agent: "codex",
    // Two of its cases race a pager to its first write, and often lose on a busy machine, with or without a sandbox.
    addedFiles: {
      "conftest.py": 'def pytest_collection_modifyitems(items):\n    items[:] = [it for it in items if not it.name.startswith(("test_echo_via_pager[test5", "test_echo_via_pager[test6"))]\n',
    },
    addsTest: before("tests/test_custom_classes.py", "def test_command_context_class", 'def test_a_name_is_kept():\n    assert click.Command("a").name == "a"\n'),
    proof: /tests\/test_custom_classes\.py \.{7} /,
    breaksTest: { file: "src/click/utils.py", from: '" ".join(words[:i]) + "..."', to: '" ".join(words[:i])' },
  },
  {
    name: "semver",
    registry: "crates",
    version: "1.0.26",
    agent: "claude",
    addsTest: before("tests/test_version.rs", "#[test]\nfn test_eq", '#[test]\nfn zero_is_a_version() {\n    assert_eq!(version("0.0.0").major, 0);\n}'),
    proof: /zero_is_a_version \.\.\. ok/,
    breaksTest: { file: "src/error.rs", from: "unexpected end of input while", to: "the input ended while" },
  },
  {
    name: "humantime",
    registry: "crates",
    version: "2.2.0",
    agent: "codex",
    addsTest: before("src/duration.rs", "#[cfg(test)]", '#[test]\nfn two_hours() {\n    assert_eq!(parse_duration("2h").unwrap().as_secs(), 7200);\n}'),
    proof: /two_hours \.\.\. ok/,
    breaksTest: { file: "src/duration.rs", from: "n.mul(31_557_600)", to: "n.mul(31_536_000)" },
  },
];

/**
 * The address of a project's source archive.
 * @param {Project} project
 * @returns {Promise<string>}
 */
async function archiveOf({ name, registry, version }) {
  if (registry === "npm") return `https://registry.npmjs.org/${name}/-/${name}-${version}.tgz`;
  if (registry === "crates") return `https://static.crates.io/crates/${name}/${name}-${version}.crate`;
  const index = await (await fetch(`https://pypi.org/simple/${name}/`)).text();
  const link = index.split('"').find((part) => part.split("#")[0].endsWith(`/${name}-${version}.tar.gz`));
  if (!link) throw new Error(`PyPI lists no source archive of ${name} ${version}`);
  return link;
}

/**
 * Makes a project the site's repository.
 * @param {Project} project
 * @param {import("../e2e/support/site.js").Site} site
 */
export async function unpack(project, site) {
  const archive = await fetch(await archiveOf(project));
  assert.ok(archive.ok, `${archive.url} answered ${archive.status}`);
  await writeFile(join(site.folder, "source.tar.gz"), Buffer.from(await archive.arrayBuffer()));
  await mkdir(site.repo);
  await site.run("tar", ["-xzf", "source.tar.gz", "--no-same-owner", "--strip-components=1", "-C", site.repo]);
  await site.commit(project.addedFiles ?? {});
}
