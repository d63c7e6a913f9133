/**
 * Gives the page a clock that moves only when a solution moves it. A page with moving parts or a deadline then stands still
 * while a tool reads it, so that a slow tool meets the same page as a quick one.
 */
/* global window */

const FRAME_MS = 16;
const realSetTimeout = window.setTimeout.bind(window);

let now = Date.now();
let lastId = 0;
/** @type {Map<number, { due: number, callback: () => void, period?: number }>} */
const timers = new Map();

/** @param {number} id */
function fire(id) {
  const timer = timers.get(id);
  if (!timer) return;
  if (timer.period) timer.due += timer.period;
  else timers.delete(id);
  try {
    timer.callback();
  } catch (error) {
    window.reportError(error);
  }
}

/**
 * @param {() => void} callback
 * @param {number} delay
 * @param {number} [period]
 */
function schedule(callback, delay, period) {
  const id = ++lastId;
  timers.set(id, { due: now + delay, callback, period });
  // A timer with no delay is due already, and a tool may be waiting for it.
  if (delay === 0) realSetTimeout(() => fire(id));
  return id;
}

/** Must run before the page's scripts, since some of them keep the functions that they find. */
export function installClock() {
  window.Date = class extends Date {
    constructor(...args) {
      super(...(args.length > 0 ? args : [now]));
    }

    static now() {
      return now;
    }
  };
  window.setTimeout = (callback, delay, ...args) => schedule(() => callback(...args), Math.max(delay || 0, 0));
  window.setInterval = (callback, delay) => schedule(callback, delay || 1, delay || 1);
  window.requestAnimationFrame = (callback) => schedule(() => callback(now), FRAME_MS);
  window.clearTimeout = window.clearInterval = window.cancelAnimationFrame = (id) => void timers.delete(id);
}

/** @param {number} [ms] */
export function wait(ms = FRAME_MS) {
  const end = now + ms;
  for (;;) {
    const [next] = [...timers].filter(([, { due }]) => due <= end).sort((a, b) => a[1].due - b[1].due);
    if (!next) break;
    now = Math.max(now, next[1].due);
    fire(next[0]);
  }
  now = end;
}

/**
 * Waits until there is something to return.
 * @template T
 * @param {() => T} find
 * @returns {T}
 */
export function until(find) {
  for (const end = now + 20_000; now < end; wait()) {
    const found = find();
    if (found) return found;
  }
  throw new Error(`it waited in vain for ${find}`);
}
