/** The agent's calls, and the screen as it was after each. */
import { byId, fillRow, markCurrent, newRow, notify, setText } from "./dom.js";
import { isDriving } from "./keyboard.js";
import { on, send } from "./connection.js";

/** @typedef {{ id: number, at: number, holder: string, what: string, ms: number | null, error: string | null, job_state?: string | null }} Call */

const list = byId("call-list");
const MAX_CALLS = 500;
/** An agent thinks between its calls, and is at work for this long after a call. */
const THINKING_MS = 30_000;
/** @type {Map<number, { call: Call, row: HTMLElement }>} Oldest first. */
const calls = new Map();
/** How far the computer's clock is ahead of this device's. */
let skew = 0;
/** How far the computer's time zone is ahead of UTC. */
let zone = 0;

/**
 * Formats a time on the computer's clock, as `13:45:07`.
 * @param {number} at
 */
export const clockTime = (at = Date.now() + skew) => new Date(at + zone).toISOString().slice(11, 19);

export const isAgentAtWork = () => [...calls.values()].some(({ call }) => call.ms === null || call.at + call.ms + THINKING_MS > Date.now() + skew);

export function backToLive() {
  byId("past").hidden = byId("replay").hidden = true;
  markCurrent(list, undefined);
}

/** @param {number} id */
function replay(id) {
  const known = calls.get(id);
  if (!known || known.call.ms === null) return backToLive();
  markCurrent(list, known.row);
  setText(byId("past-text"), `${clockTime(known.call.at)} · ${known.call.what}`);
  byId("past").hidden = false;
  if (isDriving()) send({ type: "give_back" });
  send({ type: "replay", call: id });
}

/**
 * @param {Call} call
 * @returns {[mark: string, label: string]}
 */
function markOf({ ms, error, job_state }) {
  if (error !== null) return ["✗", "failed"];
  if (ms === null || job_state === "running") return ["●", "running"];
  return job_state === "cancelled" ? ["■", "cancelled"] : ["✓", "done"];
}

on("hello", ({ now, utc_offset }) => {
  skew = now - Date.now();
  zone = utc_offset * 1000;
  calls.clear();
  list.replaceChildren();
  backToLive();
});

on("activity", (/** @type {{ calls: Call[] }} */ message) => {
  for (const call of message.calls) {
    const row = calls.get(call.id)?.row ?? list.insertBefore(newRow(() => replay(call.id)), list.firstChild);
    const [mark, markLabel] = markOf(call);
    const name = `${call.holder === "anonymous" ? "" : `${call.holder}: `}${call.what}`;
    calls.set(call.id, { call, row: fillRow(row, { mark, markLabel, name, aside: clockTime(call.at), more: call.error ?? "", hasFailed: mark === "✗" }) });
  }
  for (const [id, { row }] of calls) if (calls.size > MAX_CALLS) (row.remove(), calls.delete(id));
});

on("no_picture", () => (backToLive(), notify("That call's picture is no longer kept.")));
byId("live").addEventListener("click", backToLive);
list.addEventListener("keydown", (event) => event.key === "Escape" && backToLive());
byId("failures").addEventListener("change", ({ target }) => list.classList.toggle("only-failures", /** @type {HTMLInputElement} */ (target).checked));
