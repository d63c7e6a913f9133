/** Signs in with the word in the address's fragment, which only a script can read. */
const field = /** @type {HTMLInputElement} */ (document.querySelector("[name=link]"));

function signIn() {
  if (!location.hash) return;
  field.value = location.hash;
  history.replaceState(null, "", location.pathname + location.search);
  field.form?.submit();
}
addEventListener("hashchange", signIn);
signIn();
