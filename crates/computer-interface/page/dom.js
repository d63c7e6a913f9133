/** Small helpers for the page. Whatever the computer sends is only ever set as text. */

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 */
export const byId = (id) => /** @type {T} */ (document.getElementById(id));

/**
 * Sets text only if it differs, so that a screen reader does not say it again.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @typedef {{ mark: string, markLabel: string, name: string, aside: string, more?: string, hasFailed?: boolean }} Row */

/**
 * Makes a row for one of the lists.
 * @param {() => void} onPick
 */
export function newRow(onPick) {
  const item = document.createElement("li");
  const button = document.createElement("button");
  for (const className of ["mark", "name", "aside", "more"]) button.append(Object.assign(document.createElement("span"), { className }));
  button.children[0].role = "img";
  button.addEventListener("click", onPick);
  item.append(button);
  return item;
}

/**
 * @param {HTMLElement} item
 * @param {Row} row
 */
export function fillRow(item, { mark, markLabel, name, aside, more = "", hasFailed = false }) {
  const parts = item.querySelectorAll("span");
  [mark, name, aside, more].forEach((text, index) => setText(parts[index], text));
  parts[0].ariaLabel = markLabel;
  parts[1].title = name;
  item.classList.toggle("failed", hasFailed);
  return item;
}

/**
 * @param {HTMLElement} list
 * @param {HTMLElement | undefined} item
 */
export function markCurrent(list, item) {
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  item?.firstElementChild?.setAttribute("aria-current", "true");
}

// The arrow keys go through a list, and pick as they go where picking only shows something.
for (const list of document.querySelectorAll(".rows")) {
  list.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[/** @type {KeyboardEvent} */ (event).key];
    const buttons = [...list.querySelectorAll("button")].filter((button) => button.offsetParent);
    const next = step && buttons[buttons.indexOf(/** @type {HTMLButtonElement} */ (event.target)) + step];
    if (!next) return;
    event.preventDefault();
    next.focus();
    if (list.id !== "file-list") next.click();
  });
}

let noticeTimer = 0;

/**
 * @param {string} text
 * @param {number} time How long it shows.
 */
export function notify(text, time = 5000) {
  setText(byId("notice"), text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setText(byId("notice"), ""), time);
}
