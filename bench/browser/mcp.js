/** Calls a tool over MCP with the official client, so that each server pays the same for it. */
import { Client } from "@modelcontextprotocol/sdk/client/index.js";

/**
 * @param {import("./tool.js").Place} place
 * @param {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} transport
 * @returns {Promise<(name: string, args?: Record<string, unknown>) => Promise<string>>} A call, which returns its text.
 */
export async function connect({ cleanups, received }, transport) {
  const client = new Client({ name: "bench", version: "1" });
  cleanups.defer(() => client.close());
  await client.connect(transport);
  return async (name, args = {}) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, undefined, { timeout: 180_000 });
    const text = content.flatMap((block) => block.text ?? []).join("\n");
    if (isError) throw new Error(`${name} ${JSON.stringify(args)}: ${text.slice(0, 2000)}`);
    return received(text);
  };
}
