/**
 * The keyboard and the clipboard. Text is typed into a hidden field and sent as the characters that arrive there, so any
 * layout, dead key, soft keyboard and input method works. Only keys that make no text are sent as keys.
 */
import { byId, notify, setText } from "./dom.js";
import { on, send } from "./connection.js";

const field = /** @type {HTMLTextAreaElement} */ (byId("keys"));
/** The field is padded, because a soft keyboard says nothing of Backspace unless there is something to delete. */
const PADDING = " ".repeat(40);
const NAMED = /^(Enter|Tab|Escape|Backspace|Delete|Insert|Home|End|Page(Up|Down)|Arrow\w+|F([1-9]|1[0-2]))$/;
const MODIFIERS = ["Shift", "Control", "Alt", "Meta"];
const isApple = /Mac|iP/.test(navigator.platform);
/** The field's text as the computer has been told of it. */
let sent = (field.value = PADDING);

export const isDriving = () => document.body.classList.contains("driving");

/**
 * Returns the modifiers that are down. On a Mac, Command is where Ctrl is elsewhere.
 * @param {KeyboardEvent | MouseEvent} event
 */
export function modifiers({ ctrlKey, altKey, shiftKey, metaKey }) {
  const down = { ctrl: ctrlKey || (isApple && metaKey), alt: altKey, shift: shiftKey, super: metaKey && !isApple };
  return Object.entries(down).flatMap(([name, isDown]) => (isDown ? [name] : []));
}

function reset() {
  field.value = sent = PADDING;
  field.setSelectionRange(sent.length, sent.length);
}

/**
 * Sends any text that is still being composed, and starts afresh. A phone's keyboard composes every word, and would otherwise
 * deliver it, or correct it, in whichever field has the focus by then.
 */
export function finishTyping() {
  if (isDriving()) sendChanges();
  // Setting the field's value ends the composition.
  field.value = "";
  reset();
  byId("composing").hidden = true;
}

export function focusKeys() {
  field.focus({ preventScroll: true });
}

/**
 * Presses and releases a key, with Ctrl if the bar's button for it is on.
 * @param {string} key
 */
function tap(key) {
  send({ type: "key", key, keys: byId("ctrl").ariaPressed === "true" ? ["ctrl"] : [] });
  send({ type: "key", key: "", keys: [] });
  byId("ctrl").ariaPressed = "false";
}

function sendChanges() {
  if (document.body.classList.contains("away")) return reset();
  const before = [...sent];
  const after = [...field.value];
  let same = 0;
  while (same < before.length && before[same] === after[same]) same++;
  before.slice(same).forEach(() => tap("backspace"));
  const text = after.slice(same).join("");
  if (text.length === 1 && byId("ctrl").ariaPressed === "true") (tap(text.toLowerCase()), reset());
  else if (text) send({ type: "text", text });
  sent = field.value;
}

field.addEventListener("keydown", (event) => {
  if (event.isComposing || event.keyCode === 229) return;
  if (event.key === "F8") return event.preventDefault(), byId("control").focus();
  if (document.body.classList.contains("away")) return event.preventDefault();
  const keys = modifiers(event);
  if (MODIFIERS.includes(event.key)) return send({ type: "key", key: "", keys });
  // AltGr, and Option on a Mac, make characters.
  const makesText = event.getModifierState("AltGraph") || (isApple && !keys.includes("ctrl")) || !keys.some((key) => key !== "shift");
  if (!NAMED.test(event.key) && (makesText || [...event.key].length > 1)) return;
  // On a layout with other letters, a shortcut goes by the key's place.
  const key = /^[ -~]+$/.test(event.key) ? event.key.toLowerCase() : event.code.replace(/^(Key|Digit)/, "").toLowerCase();
  // Pasting is left to the browser, which then hands over this device's clipboard.
  if (key === "v" && keys.includes("ctrl")) return;
  event.preventDefault();
  send({ type: "key", key: key === " " ? "space" : key, keys });
  reset();
});
field.addEventListener("keyup", (event) => MODIFIERS.includes(event.key) && send({ type: "key", key: "", keys: modifiers(event) }));

field.addEventListener("input", (event) => {
  if (/** @type {InputEvent} */ (event).isComposing) return;
  sendChanges();
  if (sent.length < PADDING.length / 2 || sent.length > 500) reset();
});
field.addEventListener("compositionupdate", ({ data }) => {
  byId("composing").hidden = !data;
  setText(byId("composing"), data);
});
// The field is left as it is, since Korean starts its next syllable with the key that ends this one.
field.addEventListener("compositionend", () => ((byId("composing").hidden = true), sendChanges()));
field.addEventListener("paste", (event) => {
  event.preventDefault();
  paste(event.clipboardData?.getData("text/plain") ?? "");
});

for (const type of ["focus", "blur"]) {
  field.addEventListener(type, () => {
    finishTyping();
    document.body.classList.toggle("typing", type === "focus");
    byId("extra-keys").hidden = type === "blur" || !matchMedia("(pointer: coarse)").matches;
    if (isDriving()) send({ type: "key", key: "", keys: [] });
  });
}
byId("extra-keys").addEventListener("mousedown", (event) => event.preventDefault());
byId("extra-keys").addEventListener("click", ({ target }) => {
  const button = /** @type {HTMLElement} */ (target);
  finishTyping();
  if (button.dataset.key) tap(button.dataset.key);
  else button.ariaPressed = String(button.ariaPressed !== "true");
});

/** @param {string} text */
function paste(text) {
  if (new Blob([JSON.stringify(text)]).size > 2 ** 20) notify("The clipboard takes up to 1 MiB. Upload a file for more.");
  else send(text ? { type: "paste", text } : { type: "key", key: "v", keys: ["ctrl"] });
}

/**
 * Copies text to this device. A browser allows that only on https or localhost, and some only during a tap.
 * @param {string} text
 */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    notify("Copied to this device.");
  } catch {
    notify("This browser would not copy it. Open Clipboard, and copy the text by hand.");
  }
}

const dialog = /** @type {HTMLDialogElement} */ (byId("clip"));
const box = /** @type {HTMLTextAreaElement} */ (byId("clip-text"));
on("clipboard", ({ text, is_copied }) => (is_copied ? text && copy(text) : (box.value ||= text)));
byId("clipboard").addEventListener("click", () => {
  box.value = "";
  dialog.showModal();
  send({ type: "clipboard" });
});
dialog.addEventListener("submit", ({ submitter }) => {
  const choice = /** @type {HTMLButtonElement} */ (submitter).value;
  if (choice === "copy") copy(box.value);
  if (choice === "paste") (send({ type: "take" }), paste(box.value));
});
