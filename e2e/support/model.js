/**
 * A scripted model on loopback that speaks just enough of Anthropic's, OpenAI's and Google's streaming APIs for the real
 * Claude Code, Codex, Gemini CLI and opencode to run against it.
 *
 * Agents make side calls (titles, classifiers), so a reply is chosen by what the request holds, never by counting calls.
 */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @typedef {{ text: string, endsAfter?: Promise<unknown>, tokens?: number } | { tool: string, namespace?: string, input: object }} Reply */
/** @typedef {{ status: number, error: object, headers?: Record<string, string> }} HttpError */
/** @typedef {Reply | HttpError | { events: object[] }} Step `events` are streamed as they are, for a reply that goes wrong. */
/**
 * Plays `steps`, one for each model call, after a prompt that matches. A step may be worked out from all that was said.
 * @typedef {{ when: RegExp, steps: (Step | ((said: string) => Step))[] }} Rule
 */
/** @typedef {{ kind: "prompt" | "call" | "result", text: string }} Item */
/** @typedef {{ path: RegExp, read: (body: any) => Item[], write: (step: Reply, body: any) => object[] }} Dialect */

/** @type {Dialect} */
const anthropic = {
  path: /^\/v1\/messages(\?|$)/,
  read: (body) =>
    body.messages.flatMap((/** @type {any} */ { role, content }) =>
      (typeof content === "string" ? [{ type: "text", text: content }] : content).flatMap((/** @type {any} */ block) => {
        if (block.type === "tool_use") return [{ kind: "call", text: block.name }];
        if (block.type === "tool_result") return [{ kind: "result", text: JSON.stringify(block.content) }];
        return role !== "assistant" && block.type === "text" ? [{ kind: "prompt", text: block.text }] : [];
      }),
    ),
  write(step, { model }) {
    const usage = { input_tokens: 1, output_tokens: ("text" in step && step.tokens) || 1 };
    const [block, delta, stop] =
      "text" in step
        ? [{ type: "text", text: "" }, { type: "text_delta", text: step.text }, "end_turn"]
        : [
            { type: "tool_use", id: `toolu_${randomUUID()}`, name: step.tool, input: {} },
            { type: "input_json_delta", partial_json: JSON.stringify(step.input) },
            "tool_use",
          ];
    return [
      { type: "message_start", message: { id: `msg_${randomUUID()}`, type: "message", role: "assistant", model, content: [], usage } },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: stop }, usage },
      { type: "message_stop" },
    ];
  },
};

/** @type {Dialect} */
const openai = {
  path: /^\/v1\/responses$/,
  read: (body) =>
    body.input.flatMap((/** @type {any} */ item) => {
      if (item.type === "function_call") return [{ kind: "call", text: item.name }];
      if (item.type === "function_call_output") return [{ kind: "result", text: JSON.stringify(item.output) }];
      if (item.role !== "user") return [];
      return item.content.map((/** @type {any} */ part) => ({ kind: "prompt", text: part.text ?? "" }));
    }),
  write(step, { input }) {
    const id = randomUUID();
    // Codex has its conversation compacted when it changes to a model of another family.
    if (input.at(-1).type === "compaction_trigger") {
      return [
        { type: "response.output_item.done", item: { type: "compaction", encrypted_content: id } },
        { type: "response.completed", response: { id } },
      ];
    }
    const item =
      "text" in step
        ? { type: "message", id, role: "assistant", content: [{ type: "output_text", text: step.text }] }
        : { type: "function_call", call_id: id, name: step.tool, namespace: step.namespace, arguments: JSON.stringify(step.input) };
    const streamed =
      "text" in step
        ? [
            { type: "response.output_item.added", item: { ...item, content: [] } },
            { type: "response.output_text.delta", item_id: id, delta: step.text },
          ]
        : [];
    return [
      { type: "response.created", response: { id } },
      ...streamed,
      { type: "response.output_item.done", item },
      { type: "response.completed", response: { id } },
    ];
  },
};

/** @type {Dialect} */
const google = {
  path: /:streamGenerateContent/,
  read: (body) =>
    body.contents.flatMap((/** @type {any} */ { role, parts }) =>
      parts.flatMap((/** @type {any} */ part) => {
        if (part.functionCall) return [{ kind: "call", text: part.functionCall.name }];
        if (part.functionResponse) return [{ kind: "result", text: JSON.stringify(part.functionResponse.response) }];
        return role === "user" ? [{ kind: "prompt", text: part.text ?? "" }] : [];
      }),
    ),
  write(step) {
    const part = "text" in step ? { text: step.text } : { functionCall: { name: step.tool, args: step.input } };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

/**
 * The step that follows the newest prompt that a rule knows.
 * @param {Rule[]} rules
 * @param {Item[]} items
 * @returns {Step}
 */
function nextStep(rules, items) {
  let calls = 0;
  for (const item of items.toReversed()) {
    if (item.kind === "call") calls += 1;
    const rule = item.kind === "prompt" ? rules.find(({ when }) => when.test(item.text)) : undefined;
    if (!rule) continue;
    const step = rule.steps[calls] ?? { text: "The script has no more steps." };
    return typeof step === "function" ? step(items.map(({ text }) => text).join("\n")) : step;
  }
  return { text: "The script does not know this prompt." };
}

/**
 * Serves `rules`. `heard` gathers every prompt and tool result that an agent sent, `pictures` the PNGs among them in base64, and
 * `keys` what it signed in with. `calls` has each step of a conversation, in order, and `sideCalls` every other request that
 * has a body, whether it is answered or not.
 * @param {Rule[]} rules
 */
export async function startModel(rules) {
  /** @type {Set<string>} */
  const heard = new Set();
  /** @type {Set<string>} */
  const keys = new Set();
  /** @type {Set<string>} */
  const pictures = new Set();
  /** @type {{ body: any, said: string }[]} */
  const calls = [];
  /** @type {{ path?: string, body: any }[]} */
  const sideCalls = [];
  const server = createServer(async (request, response) => {
    const dialect = [anthropic, openai, google, chatCompletions].find(({ path }) => path.test(request.url ?? ""));
    if (!dialect && request.method === "POST") sideCalls.push({ path: request.url, body: await json(request).catch(() => null) });
    if (!dialect || request.method !== "POST") return void response.writeHead(404).end();
    const { authorization, "x-api-key": anthropicKey, "x-goog-api-key": googleKey } = request.headers;
    keys.add(String(anthropicKey ?? googleKey ?? authorization).replace("Bearer ", ""));
    const body = /** @type {any} */ (await json(request));
    if (body.tools?.some((/** @type {any} */ tool) => tool.external_web_access)) heard.add("The provider may open any address.");
    for (const [, picture] of JSON.stringify(body).matchAll(/(?:"data":"|"image_url":"data:image\/png;base64,)(iVBOR[^"]*)/g)) pictures.add(picture);
    const items = dialect.read(body);
    for (const { text } of items) heard.add(text);
    // Codex lists the tools of its newest models among their input, and asks for a title in a format of its own.
    const isAStep = body.tools?.length || (body.input?.[0].type === "additional_tools" && !body.text?.format);
    if (isAStep) calls.push({ body, said: items.map(({ text }) => text).join("\n") });
    else sideCalls.push({ path: request.url, body });
    const step = isAStep ? nextStep(rules, items) : { text: "A side call." };
    if ("status" in step) {
      response.writeHead(step.status, { "content-type": "application/json", ...step.headers });
      return void response.end(JSON.stringify({ type: "error", error: step.error }));
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of "events" in step ? step.events : dialect.write(step, body)) {
      response.write(`${"type" in event ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
      if ("endsAfter" in step && /text[_.]delta/.test(JSON.stringify(event))) await step.endsAfter;
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, heard, calls, sideCalls, pictures, keys, close: () => server.close().closeAllConnections() };
}

/**
 * OpenAI's older API, which Qwen Code speaks.
 * @type {Dialect}
 */
const chatCompletions = {
  path: /^\/v1\/chat\/completions$/,
  read: (body) =>
    body.messages.flatMap((/** @type {any} */ { role, content, tool_calls = [] }) => {
      if (role === "assistant") return tool_calls.map((/** @type {any} */ call) => ({ kind: "call", text: call.function.name }));
      if (role === "tool") return [{ kind: "result", text: JSON.stringify(content) }];
      if (role !== "user") return [];
      return (typeof content === "string" ? [{ text: content }] : content).map((/** @type {any} */ part) => ({ kind: "prompt", text: part.text ?? "" }));
    }),
  write(step, { model }) {
    const chunk = { id: randomUUID(), object: "chat.completion.chunk", model };
    const [delta, finish_reason] =
      "text" in step
        ? [{ content: step.text }, "stop"]
        : [{ tool_calls: [{ index: 0, id: `call_${randomUUID()}`, type: "function", function: { name: step.tool, arguments: JSON.stringify(step.input) } }] }, "tool_calls"];
    return [
      { ...chunk, choices: [{ index: 0, delta: { role: "assistant", ...delta } }] },
      { ...chunk, choices: [{ index: 0, delta: {}, finish_reason }], usage: { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 } },
    ];
  },
};
