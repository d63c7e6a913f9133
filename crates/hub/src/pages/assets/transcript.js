/** Shows the text that a task's worker, setup or check is writing now, under its timeline and until that has it whole. */
import { element } from "./dom.js";

/** The hub says something at least every 25 seconds. */
const SILENCE_MS = 60_000;
/** How much of the end of one stream the page keeps. */
const KEPT_CHARACTERS = 200_000;

/** @typedef {{ stream: string, kind: string, title?: string, text: string, skipped?: boolean, ended?: boolean }} Piece */

const list = document.getElementById("transcript");
/** @type {Map<string, { item: HTMLElement, body: HTMLElement, text: string }>} */
const shown = new Map();

/** Whether the reader is at the newest line, and so wants to stay there. */
export const isAtEnd = () => scrollY + innerHeight > document.body.scrollHeight - 80;

/** @param {string} stream */
const inTimeline = (stream) => /** @type {HTMLElement | null} */ (document.querySelector(`#timeline [data-stream="${CSS.escape(stream)}"]`));

/** @param {Piece} piece */
function begin({ stream, kind, title = "" }) {
  const body = kind === "command" ? element("pre", "") : Object.assign(element("p", "words"), { dir: "auto" });
  const summary = element("summary", "", kind === "command" ? element("code", "", title) : "Thinking", element("span", "newest"));
  const item = kind === "message" ? element("li", "said", element("p", "meta", element("b", "", "Worker")), body) : element("li", "note", element("details", "", summary, body));
  list?.append(item);
  const block = { item, body, text: "" };
  shown.set(stream, block);
  return block;
}

/** @param {Piece} piece */
function append(piece) {
  const block = shown.get(piece.stream) ?? begin(piece);
  const { item, body } = block;
  const follows = body.scrollTop + body.clientHeight > body.scrollHeight - 40;
  block.text = `${block.text}${piece.skipped ? "\n[…]\n" : ""}${piece.text}`.slice(-KEPT_CHARACTERS);
  body.textContent = block.text.trimStart();
  item.querySelector(".newest")?.replaceChildren(block.text.slice(-300).trimEnd().split("\n").at(-1) ?? "");
  if (follows) body.scrollTop = body.scrollHeight;
}

/** @param {string} stream */
function remove(stream) {
  const whole = inTimeline(stream);
  if (shown.get(stream)?.item.querySelector("[open]")) whole?.querySelector("details")?.setAttribute("open", "");
  whole?.removeAttribute("hidden");
  shown.get(stream)?.item.remove();
  shown.delete(stream);
}

/** Shows each text once: here while it is being written, and in the timeline once that has it whole. */
export function handOverToTimeline() {
  for (const stream of shown.keys()) {
    const item = inTimeline(stream);
    if (item && "running" in item.dataset) item.hidden = true;
    else if (item) remove(stream);
  }
}

/**
 * Opens the socket, and opens it again from the same place whenever it is lost.
 * @param {() => Promise<void>} refreshTimeline
 */
export function followTranscript(refreshTimeline, cursor = "0", pause = 250) {
  if (!list) return;
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${list.dataset.socket}?cursor=${cursor}`);
  let timer = 0;
  const again = () => {
    clearTimeout(timer);
    socket.onclose = socket.onmessage = null;
    socket.close();
    setTimeout(() => followTranscript(refreshTimeline, cursor, Math.min(pause * 2, 8000)), pause);
  };
  socket.onclose = again;
  socket.onmessage = ({ data }) => {
    /** @type {{ pieces: Piece[], cursor: string, open: string[] | null }} */
    const page = JSON.parse(data);
    cursor = page.cursor;
    pause = 250;
    clearTimeout(timer);
    timer = setTimeout(again, SILENCE_MS);
    const follows = isAtEnd();
    for (const piece of page.pieces) if (piece.text) append(piece);
    handOverToTimeline();
    // A stream may have ended unseen, while the socket was lost or the machine was away.
    const ended = [...shown.keys()].filter((stream) => page.open && !page.open.includes(stream));
    if (ended.length > 0) void refreshTimeline().then(() => ended.forEach(remove));
    if (follows && page.pieces.length > 0) scrollTo(0, document.body.scrollHeight);
  };
}
