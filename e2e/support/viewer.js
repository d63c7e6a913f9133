/** People at the viewer: in real Chromium through Playwright, or on its socket alone. */
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";

import { chromium } from "playwright-core";

import { run } from "./site.js";

export const DESKTOP = { viewport: { width: 1440, height: 860 } };
export const PHONE = { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true, deviceScaleFactor: 2 };

export class Person {
  /** @param {import("playwright-core").Page} page */
  constructor(page) {
    this.page = page;
  }

  /**
   * The test fails if the page ever throws or breaks its content security policy.
   * @param {import("node:test").TestContext} test
   * @param {string} link
   * @param {import("playwright-core").BrowserContextOptions} device
   */
  static async open(test, link, device) {
    const browser = await chromium.launch({ executablePath: (await run("which", ["chromium"])).stdout.trim() });
    const page = await browser.newPage({ ...device, permissions: ["clipboard-read", "clipboard-write"] });
    /** @type {string[]} */
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
    test.after(async () => (await browser.close(), assert.deepEqual(errors, [])));
    page.setDefaultTimeout(60_000);
    await page.goto(link);
    return new Person(page);
  }

  /** @param {string | RegExp} text */
  sees(text) {
    return this.page.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** @param {string | RegExp} name */
  press(name) {
    return this.page.getByRole("button", { name }).or(this.page.getByRole("tab", { name })).first().click();
  }

  /**
   * Where the middle of something on the computer's screen is in the page.
   * @param {{ x: number, y: number, width?: number, height?: number }} place
   * @returns {Promise<[number, number]>}
   */
  async at({ x, y, width = 0, height = 0 }) {
    const screen = this.page.locator("#screen");
    const box = /** @type {DOMRect} */ (await screen.boundingBox());
    const scale = box.width / Number(await screen.getAttribute("width"));
    return [box.x + (x + width / 2) * scale, box.y + (y + height / 2) * scale];
  }

  /**
   * How far a canvas is from a picture: the mean difference of its bytes.
   * @param {string} id
   * @param {string} png In base64.
   */
  distance(id, png) {
    return this.page.evaluate(
      async ([id, png]) => {
        const picture = await createImageBitmap(new Blob([Uint8Array.from(atob(png), (c) => c.charCodeAt(0))]));
        const [a, b] = [picture, /** @type {HTMLCanvasElement} */ (document.getElementById(id))].map((source) => {
          const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(picture.width, picture.height).getContext("2d"));
          context.drawImage(source, 0, 0);
          return context.getImageData(0, 0, picture.width, picture.height).data;
        });
        return a.reduce((sum, byte, index) => sum + Math.abs(byte - b[index]), 0) / a.length;
      },
      [id, png],
    );
  }
}

/** A client of our own, which acknowledges no frame. */
export class Socket extends EventEmitter {
  frames = 0;
  /** @type {any[]} */
  messages = [];

  /**
   * @param {string} url
   * @param {string} token
   */
  constructor(url, token) {
    super();
    this.socket = new WebSocket(`${url.replace("http", "ws")}/ws`);
    this.socket.onopen = () => this.send({ token });
    this.socket.onmessage = ({ data }) => (typeof data === "string" ? this.messages.push(JSON.parse(data)) : this.frames++, this.emit("message"));
    this.closed = new Promise((resolve) => (this.socket.onclose = ({ code }) => resolve(code)));
  }

  /** @param {object} message */
  send(message) {
    this.socket.send(JSON.stringify(message));
  }

  /**
   * Takes messages up to the first that fits.
   * @param {string} type
   * @param {(message: any) => boolean} [fits]
   */
  async next(type, fits = () => true) {
    for (;;) {
      const message = this.messages.shift() ?? void (await once(this, "message"));
      if (message?.type === type && fits(message)) return message;
    }
  }
}
