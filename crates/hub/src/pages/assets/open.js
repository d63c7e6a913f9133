/** Signs in with the word in the address's fragment, which only a script can read, or goes to where the session is kept. */
const field = /** @type {HTMLInputElement} */ (document.querySelector("[name=link]"));
const next = /** @type {HTMLInputElement} */ (document.querySelector("[name=next]"));

function signIn() {
  if (!location.hash) return;
  field.value = location.hash;
  history.replaceState(null, "", location.pathname + location.search);
  field.form?.submit();
}
addEventListener("hashchange", signIn);

const privateOrigin = localStorage.getItem("private-origin");
if (location.pathname !== "/open" && privateOrigin) location.replace(privateOrigin + next.value + location.hash);
// Only the private name knows whether this browser is signed in, and so has no need of the link.
else if (privateOrigin && document.getElementById("refused")) location.replace(`${privateOrigin}/open?${new URLSearchParams({ refused: "true", next: next.value })}`);
else signIn();
