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

const privateOrigin = location.pathname === "/open" ? null : localStorage.getItem("private-origin");
if (privateOrigin) location.replace(privateOrigin + next.value + location.hash);
else signIn();
