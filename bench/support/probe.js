/** Times a viewer from the page's key event until its canvas has the new character, and counts the bytes that it receives. */
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

export const TYPED = "the quick brown fox jumps over the lazy dog and comes back again";
export const XTERM = "xterm -T Typing -fa Monospace -fs 12 -geometry 100x20+100+200 -e cat";

/** Runs in the page before its own scripts. It knows nothing of any viewer. */
export function instrument() {
  const { WebSocket, CanvasRenderingContext2D, addEventListener } = globalThis;
  const probe = (globalThis.probe = { bytes: 0, times: [], area: null, pressed: 0, before: "" });
  globalThis.WebSocket = class extends WebSocket {
    constructor(...args) {
      super(...args);
      this.addEventListener("message", ({ data }) => (probe.bytes += data.byteLength ?? new Blob([data]).size));
    }
  };
  Object.defineProperties(globalThis.WebSocket.prototype, Object.getOwnPropertyDescriptors(WebSocket.prototype));
  addEventListener("keydown", (event) => (probe.pressed = event.timeStamp), true);
  for (const method of ["putImageData", "drawImage"]) {
    const original = CanvasRenderingContext2D.prototype[method];
    CanvasRenderingContext2D.prototype[method] = function (...args) {
      original.apply(this, args);
      if (!probe.area || !this.canvas.isConnected || this.canvas.width < 1280) return;
      const [now, pixels] = [performance.now(), new Uint32Array(this.getImageData(...probe.area).data.buffer).reduce((hash, pixel) => (hash * 31 + pixel) | 0, 0)];
      if (probe.pressed && pixels !== probe.before) (probe.times.push(now - probe.pressed), (probe.pressed = 0));
      probe.before = pixels;
    };
  }
}

/**
 * Points the probe at a terminal's first line, and types a little to warm up.
 * @param {import("playwright-core").Page} page
 * @param {number[]} bounds The terminal's window.
 */
export async function aim(page, bounds) {
  await page.evaluate(`probe.area = [${bounds[0]}, ${bounds[1] + 22}, ${bounds[2]}, 20]`);
  await page.keyboard.type("> ", { delay: 1500 });
  await page.evaluate("probe.times = []");
}

/**
 * Each key's time to its pixels. The pauses vary, so that the keys fall at all moments of a peer's polling.
 * @param {import("playwright-core").Page} page
 * @returns {Promise<number[]>}
 */
export async function type(page) {
  for (const [index, key] of [...TYPED].entries()) await page.keyboard.type(key).then(() => sleep(130 + ((index * 7) % 23)));
  const times = await page.evaluate("(probe.area = null, probe.times)");
  assert.ok(times.length > TYPED.length * 0.9, `${page.url()} showed only ${times.length} keys`);
  return times;
}
