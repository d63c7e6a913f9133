/**
 * The floor: the same steps over Chromium's DevTools pipe, from this process, with no server between. It does the least that
 * a tool could: trusted input, one script for each reading, and no check that a click lands or that the page has settled.
 */
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";

import { CHROMIUM_ARGS, environment } from "../peers.js";
import { onPath } from "../../support/processes.js";

const LIST_CONTROLS = `(refs = [...document.querySelectorAll("a, button, input, textarea")]).map((element, index) => {
  const role = element.getAttribute("type") === "checkbox" ? "checkbox" : { A: "link", BUTTON: "button" }[element.tagName] ?? "textbox";
  return role + " " + JSON.stringify((element.ariaLabel ?? (element.labels?.[0] ?? element).innerText).trim()) + " " + index;
}).join("\\n")`;

/**
 * @param {import("../tool.js").Place} place
 * @returns {Promise<import("../tool.js").Tool>}
 */
export async function start(place) {
  const args = [...CHROMIUM_ARGS, "--remote-debugging-pipe", "--no-first-run", "--disable-gpu", "--allow-pre-commit-input", `--user-data-dir=${place.folder}/profile`, "about:blank"];
  const chromium = spawn(onPath("chromium"), args, { env: await environment(place), stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"] });
  const messages = new EventEmitter();
  let unread = "";
  let count = 0;
  chromium.stdio[4].setEncoding("utf8").on("data", (text) => {
    const parts = (unread + text).split("\0");
    unread = parts.pop() ?? "";
    for (const message of parts.map((part) => JSON.parse(part))) messages.emit(String(message.id ?? message.method), message);
  });
  /** @type {string | undefined} */
  let sessionId = undefined;
  /**
   * @param {string} method
   * @param {object} [params]
   */
  async function call(method, params) {
    const id = ++count;
    chromium.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const [{ result, error }] = await once(messages, String(id));
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }
  place.cleanups.defer(() => (chromium.kill(), once(chromium, "exit")));
  const { targetId } = await call("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await call("Target.attachToTarget", { targetId, flatten: true }));
  await call("Page.enable");

  /** @param {string} expression */
  const evaluate = async (expression) => (await call("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true })).result.value;
  /** @param {() => Promise<unknown>} act */
  const untilLoaded = (act) => Promise.all([once(messages, "Page.loadEventFired"), act()]).then(() => "");
  /** @param {string} url */
  const open = (url) => untilLoaded(() => call("Page.navigate", { url }));
  const text = async () => place.received(await evaluate("document.body.innerText"));
  /** @param {string} ref */
  async function click(ref) {
    const { x, y } = await evaluate(`refs[${ref}].scrollIntoViewIfNeeded(); (({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 }))(refs[${ref}].getBoundingClientRect())`);
    await Promise.all(["mousePressed", "mouseReleased"].map((type) => call("Input.dispatchMouseEvent", { type, x, y, button: "left", clickCount: 1 })));
    return "";
  }
  return {
    version: "the floor",
    open,
    controls: async () => place.received(await evaluate(LIST_CONTROLS)),
    text,
    wait: (wanted) =>
      evaluate(`new Promise((resolve) => {
        const look = () => document.body.innerText.includes(${JSON.stringify(wanted)}) && resolve("");
        new MutationObserver(look).observe(document, { subtree: true, childList: true, characterData: true });
        look();
      })`),
    fill: async (ref, typed) => (await evaluate(`refs[${ref}].focus(), refs[${ref}].select()`), await call("Input.insertText", { text: typed }), ""),
    click,
    submit: (ref) => untilLoaded(() => click(ref)).then(text),
    check: click,
    readAll: (url) => open(url).then(text),
    findRow: async (url, wanted) => (await open(url), place.received(await evaluate(`[...document.querySelectorAll("tr")].find((row) => row.textContent.includes(${JSON.stringify(wanted)})).innerText`))),
    ref: (role, name) => new RegExp(`^${role} "${name}" (\\d+)`, "m"),
  };
}
