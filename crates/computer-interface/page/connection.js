/** The connection to the computer. It comes back by itself, and hands each message on by its `type`. */

const WRONG_TOKEN = 4401;
/** @type {Map<string, ((message: any) => void)[]>} */
const listeners = new Map();
/** @type {WebSocket | undefined} */
let socket;
let token = "";
let failures = 0;
let timer = 0;

/**
 * Beside the computer's own types there are `frame`, `closed` and `refused`.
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

export function connect(given = token) {
  token = given;
  clearTimeout(timer);
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
    dispatch({ type: "closed" });
  }
  const opened = (socket = new WebSocket(new URL("ws", location.href).href.replace(/^http/, "ws")));
  opened.binaryType = "arraybuffer";
  opened.onopen = () => opened.send(JSON.stringify({ token }));
  opened.onmessage = ({ data }) => {
    failures = 0;
    clearTimeout(timer);
    dispatch(typeof data === "string" ? JSON.parse(data) : { type: "frame", bytes: new Uint8Array(data) });
  };
  opened.onclose = ({ code, reason }) => {
    socket = undefined;
    clearTimeout(timer);
    dispatch({ type: "closed", reason });
    if (code === WRONG_TOKEN) return void ((token = ""), dispatch({ type: "refused", reason }));
    timer = setTimeout(() => connect(), Math.min(250 * 2 ** failures++, 5000));
  };
}

/** Pings, and reconnects if no answer comes. A phone that slept or changed networks holds a socket that looks open. */
export function check() {
  if (!token || document.hidden) return;
  if (!socket) return connect();
  send({ type: "ping" });
  clearTimeout(timer);
  timer = setTimeout(() => connect(), 5000);
}
addEventListener("online", check);
document.addEventListener("visibilitychange", check);

/**
 * Calls one of the owner's routes about a path in the home.
 * @param {string} method
 * @param {string} route
 * @param {string} path
 * @param {Blob} [body]
 */
export async function request(method, route, path, body) {
  const response = await fetch(`${route}?${new URLSearchParams({ path })}`, { method, body, headers: { authorization: `Bearer ${token}` } });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The computer answered ${response.status}.`);
  return answer;
}
