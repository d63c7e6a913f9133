/** Adds a passkey in Settings, and signs in with one. */
import { fromBase64Url } from "./dom.js";

/** @param {ArrayBuffer | null} bytes */
const encoded = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes ?? []))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/**
 * @param {string} step
 * @param {object} body
 */
async function post(step, body = {}) {
  const response = await fetch(`/passkeys/${step}`, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({ error: "you are no longer signed in" }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const challenge = async () => fromBase64Url((await post("challenge")).challenge);

/** @param {HTMLFormElement} form */
async function add(form) {
  const made = await navigator.credentials.create({
    publicKey: {
      challenge: await challenge(),
      rp: { name: "tieline" },
      user: { id: crypto.getRandomValues(new Uint8Array(16)), name: `Owner of ${location.hostname.endsWith(".localhost") ? "this machine's tieline" : location.hostname}`, displayName: "tieline's owner" },
      pubKeyCredParams: [-7, -257].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    },
  });
  const { id, response } = /** @type {PublicKeyCredential & { response: AuthenticatorAttestationResponse }} */ (made);
  await post("add", { proof: new FormData(form).get("proof"), id, key: encoded(response.getPublicKey()), algorithm: response.getPublicKeyAlgorithm() });
}

async function signIn() {
  const signed = await navigator.credentials.get({ publicKey: { challenge: await challenge(), userVerification: "required" } });
  const { id, response } = /** @type {PublicKeyCredential & { response: AuthenticatorAssertionResponse }} */ (signed);
  const [clientData, authenticatorData, signature] = [response.clientDataJSON, response.authenticatorData, response.signature].map(encoded);
  const next = /** @type {HTMLInputElement} */ (document.querySelector("[name=next]")).value;
  location.assign((await post("sign-in", { id, clientData, authenticatorData, signature, next })).next);
}

// Browsers make passkeys only for a name, and never for an address in numbers.
const isPossible = "PublicKeyCredential" in window && !/^[\d.]+$|:/.test(location.hostname);

for (const form of /** @type {NodeListOf<HTMLFormElement>} */ (document.querySelectorAll("#add-passkey, #use-passkey"))) {
  const problem = /** @type {HTMLElement} */ (form.querySelector(".problem"));
  form.hidden &&= !isPossible;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    problem.textContent = isPossible ? "" : "A passkey needs a name for the hub, such as its public address.";
    if (!isPossible || form.inert) return;
    form.inert = true;
    await (form.id === "add-passkey" ? add(form) : signIn()).catch((/** @type {Error} */ error) => {
      problem.textContent = error.name === "NotAllowedError" ? "No passkey was given." : `That did not work: ${error.message}.`;
    });
    form.inert = false;
  });
}
