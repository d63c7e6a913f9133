/** Web sites on loopback, and the computer's browser as a test drives it. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { build } from "esbuild";

/** @typedef {import("node:http").IncomingMessage & { body: string }} Request */
/** @typedef {string | ((request: Request, response: import("node:http").ServerResponse) => unknown)} Route */

/**
 * Serves pages by path. A function's result is sent as a page if it is a string, as JSON if it is an object, and not at all
 * if it is nothing. Under another host name, such as `other.localhost`, the same server is another site.
 * @param {import("node:test").TestContext} test
 * @param {Record<string, Route>} routes
 * @returns {Promise<string>} The origin.
 */
export async function serve(test, routes) {
  const server = createServer(async (request, response) => {
    const route = routes[new URL(request.url ?? "", "http://localhost").pathname];
    const answer = typeof route === "function" ? await route(Object.assign(request, { body: await text(request) }), response) : route;
    if (!route) response.writeHead(404).end("Not here");
    else if (typeof answer === "string") response.setHeader("content-type", "text/html; charset=utf-8").end(`<!doctype html>${answer}`);
    else if (answer && answer !== response) response.setHeader("content-type", "application/json").end(JSON.stringify(answer));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => (server.closeAllConnections(), server.close()));
  return `http://localhost:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/**
 * A script tag with the module and all that it imports. It may have JSX.
 * @param {string} contents
 */
export async function bundled(contents) {
  const stdin = { contents, loader: /** @type {const} */ ("jsx"), resolveDir: import.meta.dirname };
  const { outputFiles } = await build({ stdin, bundle: true, write: false, minify: true, jsx: "automatic" });
  return `<script type=module>${outputFiles[0].text}</script>`;
}

export class Browser {
  /** @type {Map<string, string>} The newest ref that was shown with each name. */
  refs = new Map();

  /** @param {import("./computer.js").Computer} computer */
  constructor(computer) {
    this.computer = computer;
  }

  /**
   * The answer to an action. `on` names an element in place of its ref.
   * @param {string} action
   * @param {Record<string, unknown> & { on?: string }} [args]
   * @param {RegExp} [refusal] What it must be refused with.
   * @returns {Promise<string>}
   */
  async do(action, { on, ...args } = {}, refusal = undefined) {
    assert.ok(!on || this.refs.has(on), `no ${on} among ${[...this.refs.keys()]}`);
    const { text } = await this.computer.call("browser", { action, ref: on && this.refs.get(on), ...args }, Boolean(refusal));
    if (refusal) assert.match(text, refusal);
    for (const [, name, ref] of text.matchAll(/^[ +~]*\w+ "(.*?)" \[(e\d+)\]/gm)) this.refs.set(name, ref);
    return text;
  }

  /** @param {string} url */
  open(url) {
    return this.do("navigate", { url });
  }

  /**
   * @param {string} on
   * @param {RegExp} [refusal]
   */
  click(on, refusal) {
    return this.do("click_ref", { on }, refusal);
  }

  /** @param {string} js */
  eval(js) {
    return this.do("eval", { js });
  }
}
