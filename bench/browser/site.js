/** Serves the pages on loopback, and keeps what was sent to it so that a task can be checked. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { build } from "esbuild";

import { APP, BLANK, CHORES, confirmation, FORM, TABLE } from "./pages.js";

export class Site {
  url = "";
  /** It is new in every round, so that only this round's confirmation can hold it. */
  code = "";
  /** @type {Record<string, string>[]} */
  submitted = [];
  /** @type {import("./app.js").Chore[]} */
  chores = [];

  /** @param {import("../support/cleanups.js").Cleanups} cleanups */
  static async start(cleanups) {
    const site = new Site();
    const entryPoints = [join(import.meta.dirname, "app.js")];
    const define = { "process.env.NODE_ENV": '"production"' };
    const bundle = (await build({ entryPoints, define, bundle: true, minify: true, write: false })).outputFiles[0].text;
    const server = createServer(async (request, response) => {
      const route = `${request.method} ${request.url}`;
      const [type, body] = route === "GET /app.js" ? ["text/javascript", bundle] : site.#answer(route, await text(request));
      response.writeHead(body ? 200 : 404, { "content-type": type, "cache-control": "no-store" }).end(body);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    cleanups.defer(() => server.close().closeAllConnections());
    site.url = `http://127.0.0.1:${server.address().port}`;
    site.reset();
    return site;
  }

  reset() {
    this.code = randomBytes(4).toString("hex");
    this.submitted = [];
    this.chores = CHORES.map((title, id) => ({ id, title, done: false }));
  }

  /**
   * @param {string} route
   * @param {string} body
   * @returns {[type: string, body?: string]}
   */
  #answer(route, body) {
    switch (route) {
      case "GET /blank":
        return ["text/html", BLANK];
      case "GET /form":
        return ["text/html", FORM];
      case "POST /form":
        this.submitted.push(Object.fromEntries(new URLSearchParams(body)));
        return ["text/html", confirmation(this.code)];
      case "GET /table":
        return ["text/html", TABLE];
      case "GET /app":
      case "GET /app/summary":
        return ["text/html", APP];
      case "GET /api/chores":
        break;
      case "POST /api/chores":
        this.chores.push({ id: this.chores.length, title: JSON.parse(body).title, done: false });
        break;
      case "PATCH /api/chores": {
        const { id, done } = JSON.parse(body);
        this.chores[id].done = done;
        break;
      }
      default:
        return ["text/plain"];
    }
    return ["application/json", JSON.stringify(this.chores)];
  }
}
