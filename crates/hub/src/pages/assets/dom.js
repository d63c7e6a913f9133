/** Small helpers for the dashboard's other scripts. */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} root
 */
export const findAll = (selector, root = document) => /** @type {T[]} */ ([...root.querySelectorAll(selector)]);

/**
 * Returns the nearest element around an event's target that matches.
 * @param {EventTarget | null} target
 * @param {string} selector
 */
export const closest = (target, selector) => /** @type {HTMLElement | null} */ (target instanceof Element ? target.closest(selector) : null);

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} label
 * @param {(button: HTMLElement) => unknown} onClick
 */
export function button(label, onClick) {
  const made = Object.assign(element("button", "", label), { type: "button" });
  made.addEventListener("click", () => onClick(made));
  return made;
}

/**
 * Makes a button that copies an element's text. Where the browser refuses, it selects the text instead.
 * @param {HTMLElement} source
 */
export function copyButton(source) {
  return button("Copy", async (made) => {
    try {
      await navigator.clipboard.writeText(source.textContent ?? "");
      made.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(source);
      made.textContent = document.execCommand("copy") ? "Copied" : "Selected: copy it now";
    }
  });
}

/**
 * @param {string} tag
 * @param {string} words
 */
export const problemElement = (tag, words) => Object.assign(element(tag, "problem", words), { role: "alert" });

/** @param {string} text */
export const fromBase64Url = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (character) => character.charCodeAt(0));

export const randomId = () => [...crypto.getRandomValues(new BigUint64Array(2))].map((part) => part.toString(36)).join("");

/** @param {string} html */
export const parsePage = (html) => new DOMParser().parseFromString(html, "text/html");

/**
 * Shows the controls that do nothing without a script.
 * @param {ParentNode} root
 */
export function showScriptedControls(root = document) {
  for (const control of findAll("[data-needs-script][hidden]", root)) control.hidden = false;
}
