/** Shows the hub's push messages, and opens the page that one is about. It has no part in loading pages. */
const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

worker.addEventListener("install", () => worker.skipWaiting());
worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));

// Safari ends the subscription of a worker that shows nothing for a message, so the hub alone decides what is shown.
worker.addEventListener("push", (event) => {
  /** @type {{ title: string, body: string | null, path: string, tag: string }} */
  const { title, body, path, tag } = event.data?.json() ?? { title: "tieline", body: null, path: "/", tag: "/" };
  const options = { body: body ?? "", tag, renotify: true, icon: "/assets/icon-192.png", data: path };
  event.waitUntil(worker.registration.showNotification(title, options));
});

/** @param {string} path */
async function open(path) {
  const [client] = await worker.clients.matchAll({ type: "window" });
  if (!client) return worker.clients.openWindow(path);
  await Promise.allSettled([client.focus()]);
  return client.navigate(path).catch(() => worker.clients.openWindow(path));
}

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(open(event.notification.data));
});
