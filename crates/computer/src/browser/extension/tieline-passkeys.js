/** Passes each WebAuthn request, which Chromium has already vetted, up the DevTools pipe. The answers come down it. */
/* global chrome, tielinePasskey */

const proxy = chrome.webAuthenticationProxy;
/** @param {object} message */
const sendToComputer = (message) => tielinePasskey(JSON.stringify(message));

proxy.onGetRequest.addListener((/** @type {object} */ request) => sendToComputer({ kind: "Get", ...request }));
proxy.onCreateRequest.addListener((/** @type {object} */ request) => sendToComputer({ kind: "Create", ...request }));
proxy.onRequestCanceled.addListener((/** @type {number} */ requestId) => sendToComputer({ kind: "Cancel", requestId }));
proxy.onIsUvpaaRequest.addListener((/** @type {object} */ request) => proxy.completeIsUvpaaRequest({ ...request, isUvpaa: true }));
const attached = proxy.attach();
/** The computer calls this function too, since the binding is missing if this script ran before the computer was there. */
const announceReady = () => attached.then(() => "tielinePasskey" in globalThis && sendToComputer({ kind: "Ready" }));
announceReady();
