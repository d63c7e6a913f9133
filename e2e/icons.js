/** Draws the dashboard's home-screen icons from its SVG, with square corners, since each system rounds its own. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import { chromium } from "playwright-core";

import { ROOT, run } from "./support/site.js";

const assets = join(ROOT, "crates/hub/src/pages/assets");
const square = (await readFile(join(assets, "icon.svg"), "utf8")).replace(/ rx="\d+"/, "");
const browser = await chromium.launch({ executablePath: (await run("which", ["chromium"])).stdout.trim() });
for (const size of [192, 512]) {
  const page = await browser.newPage({ viewport: { width: size, height: size } });
  await page.goto(`data:image/svg+xml,${encodeURIComponent(square)}`);
  await page.screenshot({ path: join(assets, `icon-${size}.png`) });
}
await browser.close();
