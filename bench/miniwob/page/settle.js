/** Brings the page to rest between steps, so that what a tool sees does not depend on how soon it looks. */
/* global document, getComputedStyle, Image */
import { wait } from "./clock.js";
import { all } from "./find.js";

/** Long enough for a menu to open or a panel to slide. */
const PAUSE_MS = 500;

/** @param {string} address */
function loaded(address) {
  return new Promise((resolve) => Object.assign(new Image(), { onload: resolve, onerror: resolve, src: address }));
}

export async function settle() {
  wait(PAUSE_MS);
  // CSS transitions follow the real clock.
  for (const animation of document.getAnimations()) if (animation.effect.getComputedTiming().endTime < Infinity) animation.finish();
  // An icon that is a picture has no size until it has loaded.
  const addresses = all("#wrap *").flatMap((element) => /^url\("(.*)"\)$/.exec(getComputedStyle(element).content)?.[1] ?? element.currentSrc ?? []);
  await Promise.all([...new Set(addresses)].map(loaded));
}
