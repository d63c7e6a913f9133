/** Turns this browser's notifications on and off, and closes those that the page has shown. */
import { closest, findAll, fromBase64Url } from "./dom.js";
import { updates } from "./live.js";
import { send, showProblem } from "./sends.js";

const isPossible = "serviceWorker" in navigator && "PushManager" in window && "Notification" in window;

/** @param {string} key In base64url. */
async function subscribe(key) {
  await navigator.serviceWorker.register("/service-worker.js");
  const { pushManager } = await navigator.serviceWorker.ready;
  const applicationServerKey = fromBase64Url(key);
  // A subscription is tied to one hub's key, and another hub may have had this address.
  const earlier = await pushManager.getSubscription();
  if (earlier && String(new Uint8Array(earlier.options.applicationServerKey ?? new ArrayBuffer(0))) !== String(applicationServerKey)) await earlier.unsubscribe();
  const { endpoint, keys } = (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey })).toJSON();
  return Object.entries({ endpoint: endpoint ?? "", p256dh: keys?.p256dh ?? "", auth: keys?.auth ?? "" });
}

/** @param {HTMLFormElement} form */
async function turnOn(form) {
  if (!isSecureContext) return showProblem(form, "Notifications need the hub to have an https address");
  if (!isPossible) return showProblem(form, "This browser takes no notifications. On an iPhone or iPad, add the dashboard to the Home Screen and open it from there");
  if ((await Notification.requestPermission()) !== "granted") return showProblem(form, "The browser has blocked notifications from this site. Allow them in its settings");
  try {
    await send(form, null, await subscribe(closest(form, "[data-push-key]")?.dataset.pushKey ?? ""));
  } catch (error) {
    showProblem(form, `The browser could not reach its push service: ${/** @type {Error} */ (error).message}`);
  }
}

async function closeShown() {
  void navigator.setAppBadge?.(Number(document.body.dataset.waiting)).catch(() => {});
  if (!isPossible || Notification.permission !== "granted" || document.hidden) return;
  const shown = findAll("[data-shows]").flatMap(({ dataset }) => dataset.shows?.split(" ") ?? []);
  const isShown = (/** @type {string} */ tag) => shown.some((mark) => `/tasks/${mark}`.startsWith(`${decodeURIComponent(tag)}/`));
  // Home has all that waits, so what it lacks has been settled.
  const registration = await navigator.serviceWorker.getRegistration();
  for (const notification of (await registration?.getNotifications()) ?? []) {
    if (isShown(notification.tag) || (location.pathname === "/" && notification.tag.startsWith("/tasks/"))) notification.close();
  }
}

export function keepNotificationsCurrent() {
  updates.addEventListener("after", closeShown);
  addEventListener("submit", (event) => {
    if (!closest(event.target, "#notify-browser")) return;
    event.preventDefault();
    void turnOn(/** @type {HTMLFormElement} */ (event.target));
  }, { capture: true });
}
