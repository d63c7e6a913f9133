/** A chat app on the official TypeScript MCP SDK, which also checks every result against its published schema. */
import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";

import schemas from "../../docs/reference/results.json" with { type: "json" };

const validators = Object.fromEntries(Object.entries(schemas).map(([tool, schema]) => [tool, new AjvJsonSchemaValidator().getValidator(schema)]));

export class App {
  cursor = "0";
  /** @type {any[]} */
  unread = [];
  client = new Client({ name: "e2e", version: "1" });

  /**
   * @param {string} mcp
   * @param {string} token
   */
  async connect(mcp, token) {
    await this.client.close();
    const requestInit = { headers: { authorization: `Bearer ${token}` } };
    await this.client.connect(new StreamableHTTPClientTransport(new URL(mcp), { requestInit }));
    await this.client.listTools();
    return this;
  }

  /**
   * Starts a site's hub, or starts it again, and connects to it.
   * @param {import("./site.js").Site} site
   */
  async start(site) {
    const hub = await site.up();
    site.cleanups.push(() => this.client.close());
    await this.connect(hub.mcp, await site.appToken());
    return hub;
  }

  /**
   * @param {string} tool Its name without `bridge__`.
   * @param {Record<string, unknown>} args
   * @returns {Promise<any>}
   */
  async result(tool, args) {
    const result = await this.client.callTool({ name: `bridge__${tool}`, arguments: args });
    if (!result.isError) assert.equal(validators[`bridge__${tool}`](result.structuredContent).errorMessage, undefined);
    return result;
  }

  /**
   * @param {string} tool
   * @param {Record<string, unknown>} [args]
   */
  async call(tool, args = {}) {
    const result = await this.result(tool, args);
    assert.ok(!result.isError, result.content[0].text);
    return result.structuredContent;
  }

  /**
   * The next question, failed check or ending, or update of this kind. It must be of this kind.
   * @param {string} kind
   */
  async next(kind) {
    while (this.unread.length === 0) {
      const kinds = ["question", "check", "completed", "failed", kind];
      ({ updates: this.unread, cursor: this.cursor } = await this.call("host_updates", { cursor: this.cursor, wait: 20, kinds }));
    }
    const update = this.unread.shift();
    assert.equal(update.kind, kind, JSON.stringify(update, null, 2));
    return update;
  }
}
