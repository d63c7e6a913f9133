/**
 * Returns the selectors by which the listeners on the whole document choose what was clicked. Unlike the scripts in `page/`,
 * this runs in the page's own world, where the listeners' functions are, and with the console's `getEventListeners`.
 */
/* global getEventListeners */
(() => {
  const types = ["click", "dblclick", "mousedown", "pointerdown"];
  const chooses = /\.(closest|matches|classList\.contains)\(\s*(["'`])([^\n]{1,200}?)\2\s*\)/g;
  return [window, document, document.documentElement, document.body].filter(Boolean).flatMap((target) => {
    const listeners = getEventListeners(target);
    const ofJquery = /** @type {any} */ (window).jQuery?._data?.(target, "events") ?? {};
    return types.flatMap((type) => [
      ...(listeners[type] ?? []).flatMap(({ listener }) => [...String(listener).matchAll(chooses)].map(([, method, , name]) => (method.includes(".") ? `.${name}` : name))),
      ...Array.from(ofJquery[type] ?? [], (/** @type {{ selector?: string }} */ handler) => handler.selector ?? []).flat(),
    ]);
  });
})();
