/** The connection to the computer. It comes back by itself, and hands each message on by its `type`. */

const WRONG_TOKEN = 4401;
/** A line that carries nothing is asked for a sign of life after this long. */
const PING_AFTER_MS = 1500;
const STALLED_AFTER_MS = 4000;
/** A slow line may take this long over one large frame. */
const GIVEN_UP_AFTER_MS = 15_000;
/** @type {Map<string, ((message: any) => void)[]>} */
const listeners = new Map();
/** @type {WebSocket | undefined} */
let socket;
let token = "";
let failures = 0;
/** @type {number[]} */
let timers = [];
let isStalled = false;

/**
 * Beside the computer's own types there are `frame`, `stalled`, `closed` and `refused`.
 * @param {string} type
 * @param {(message: any) => void} listener
 */
export function on(type, listener) {
  listeners.set(type, [...(listeners.get(type) ?? []), listener]);
}

/** @param {{ type: string, [field: string]: unknown }} message */
const dispatch = (message) => listeners.get(message.type)?.forEach((listener) => listener(message));

/** @param {{ type: string, [field: string]: unknown }} message */
export function send(message) {
  // Half of a surrogate pair would make the computer refuse the whole message.
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message, (_, value) => value?.toWellFormed?.() ?? value));
}

/** @param {[() => void, number][]} steps Each is run after its time, unless another schedule has replaced this one. */
function schedule(...steps) {
  timers.forEach(clearTimeout);
  timers = steps.map(([step, delay]) => setTimeout(step, delay));
}

/** @param {boolean} now */
function setStalled(now) {
  if (isStalled !== now) dispatch({ type: "stalled", isStalled: (isStalled = now) });
}

/** Starts to wait for the next message. A socket can look open for minutes after its line has gone. */
function expectMessage() {
  if (document.hidden) return schedule();
  schedule([() => send({ type: "ping" }), PING_AFTER_MS], [() => setStalled(true), STALLED_AFTER_MS], [() => connect(), GIVEN_UP_AFTER_MS]);
}

export function connect(given = token) {
  token = given;
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
    dispatch({ type: "closed" });
  }
  const opened = (socket = new WebSocket(new URL("ws", location.href).href.replace(/^http/, "ws")));
  expectMessage();
  opened.binaryType = "arraybuffer";
  opened.onopen = () => opened.send(JSON.stringify({ token }));
  opened.onmessage = ({ data }) => {
    failures = 0;
    setStalled(false);
    expectMessage();
    dispatch(typeof data === "string" ? JSON.parse(data) : { type: "frame", bytes: new Uint8Array(data) });
  };
  opened.onclose = ({ code, reason }) => {
    socket = undefined;
    schedule();
    setStalled(false);
    dispatch({ type: "closed", code, reason });
    if (code === WRONG_TOKEN) return void ((token = ""), dispatch({ type: "refused", reason }));
    schedule([() => connect(), Math.min(250 * 2 ** failures++, 5000)]);
  };
}

/** A phone that slept or changed networks may hold a dead socket, or may be waiting to try again. */
function wake() {
  if (!token || (document.hidden && !socket)) return;
  if (!socket) return connect();
  if (!document.hidden) send({ type: "ping" });
  expectMessage();
}
addEventListener("online", wake);
document.addEventListener("visibilitychange", wake);

/**
 * Calls one of the owner's routes about a path in the home. Unlike `fetch`, this can say how much of a body has been sent.
 * @param {string} method
 * @param {string} route
 * @param {string} path
 * @param {{ body: Blob, onProgress: (bytes: number) => void, signal: AbortSignal }} [upload]
 * @returns {Promise<any>}
 */
export function request(method, route, path, upload) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, `${route}?${new URLSearchParams({ path })}`);
    call.setRequestHeader("authorization", `Bearer ${token}`);
    call.responseType = "json";
    call.onload = () => (call.status < 300 ? resolve(call.response) : reject(new Error(call.response?.error ?? `The computer answered ${call.status}.`)));
    call.onerror = () => reject(new Error("The connection to the computer broke."));
    call.onabort = () => reject(new Error("You stopped it."));
    if (upload) call.upload.onprogress = ({ loaded }) => upload.onProgress(loaded);
    upload?.signal.addEventListener("abort", () => call.abort());
    call.send(upload?.body);
  });
}
