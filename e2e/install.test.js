/** What `scripts/package` makes, installed as its users do and run outside the checkout. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFile, mkdir, readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { BUILD, ROOT, Site, run } from "./support/site.js";

test("a release installs by the shell script and by npm, and does the main job", async (t) => {
  const site = await Site.create(t);
  const [build, dist, local] = ["build", "dist", ".local"].map((name) => join(site.folder, name));
  await mkdir(build);
  for (const name of ["tieline", "tieline-computer"]) await run("strip", ["-o", join(build, name), join(BUILD, name)]);
  await run(join(ROOT, "scripts/package"), [build, dist], { env: { ...process.env, RELEASE_URL: pathToFileURL(dist).href } });
  const files = (await readdir(dist)).map((name) => join(dist, name));

  const env = { HOME: site.folder, PATH: `${dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin` };
  const sh = async (line, ...words) => (await run("bash", ["-c", `exec </dev/null; ${line}`, ...words], { env, cwd: site.folder })).stdout;

  await t.test("the script brings the programs, man pages and completions", async () => {
    assert.match(await sh("sh dist/install.sh"), /Installed tieline .*\n.*on your PATH/);
    assert.deepEqual(await readdir(local), ["bin", "share"]);
    assert.match(await sh(".local/bin/tieline demo"), /check passed[^]*Landed T-001/);
    assert.match(await sh('"$0" .local/bin/tieline', join(ROOT, "scripts/smoke")), /work\.$/m);
    assert.match(await sh("cat .local/share/man/man1/tieline-host-request.1"), /race three workers/);
    const complete = 'source .local/share/bash-completion/completions/tieline; COMP_WORDS=(tieline host req) COMP_CWORD=2; _tieline tieline req host';
    assert.equal(await sh(`${complete}; echo "\${COMPREPLY[@]}"`), "request\n");
  });

  await t.test("a damaged archive changes nothing", async () => {
    await appendFile(files.find((file) => file.endsWith(".tar.gz")), "x");
    await assert.rejects(sh("sh dist/install.sh"), /does not match its checksum/);
    assert.match(await sh(".local/bin/tieline --version"), /^tieline /);
  });

  await t.test("npm's command passes on exit codes and signals", async () => {
    await sh('npm install --offline --no-audit --ignore-scripts --global --prefix npm "$0" "$1"', ...files.filter((file) => file.endsWith(".tgz")));
    assert.match(await sh("npm/bin/tieline demo"), /Landed T-001/);
    await assert.rejects(sh("npm/bin/tieline nonsense"), { code: 2 });
    const hub = spawn(join(site.folder, "npm/bin/tieline"), ["serve", "--port", "0", "--json"], { env });
    await once(hub.stdout, "data");
    hub.kill();
    assert.deepEqual(await once(hub, "close"), [0, null]);
  });
});
