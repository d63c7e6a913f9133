/** Goes on to the hub's private host name if this browser can reach it, and notes the name for `open.js`. */
const onward = /** @type {HTMLAnchorElement} */ (document.querySelector("#onward"));
const probe = new Image();
probe.src = `${onward.origin}/assets/icon.svg`;
probe.addEventListener("load", () => {
  localStorage.setItem("private-origin", onward.origin);
  location.replace(onward.href);
});
probe.addEventListener("error", () => document.querySelector("#unreachable")?.removeAttribute("hidden"));
