/** Notices changes to the document, and keeps fields that hold a secret blank. */
/* global tielineChanged */
/* exported watchRoot, resumeDrawing, needsSurvey, reportNextChange, mayBeMoving, nextFrame, settle, mask, maskedAs, idle, takeTypedPasswords,
   finishAnimations, waitForHoverDelay */

/** A document with this many elements counts as huge. */
const HUGE_ELEMENT_COUNT = 2000;
/** Component libraries open what is hovered after 100 to 300 ms. */
const HOVER_DELAY_MS = 350;
let changeCount = 0;
/** Whether elements have come, or have changed their class, since the last survey. New listeners seldom come without that. */
let mayHaveNewControls = true;
let lastChange = 0;
let isAwaited = false;
/** @type {Map<string, string>} Each secret that was typed into this document, and its mark. */
const typedSecrets = new Map();
/** @type {WeakMap<Element, string>} */
const marks = new WeakMap();
/** @type {WeakSet<Node>} */
const watched = new WeakSet();

/** How many timers and frames these scripts have asked for. */
let ownRequestCount = 0;
let pagesRequestCount = 0;
/** The count of changes when the page was last found to be at rest. */
let restingChangeCount = -1;

/** @type {(callback: () => void, delay?: number) => number} */
const ownTimer = (callback, delay) => (ownRequestCount++, setTimeout(callback, delay));
/** @type {(callback: (time: number) => void) => number} */
const ownFrame = (callback) => (ownRequestCount++, requestAnimationFrame(callback));

/**
 * Returns whether the page has asked for a timer or a frame since the last call. All worlds of a document draw their ids for
 * those from the same two counters.
 */
function hasPagePlannedWork() {
  const timer = ownTimer(() => {});
  const frame = ownFrame(() => {});
  clearTimeout(timer);
  cancelAnimationFrame(frame);
  const before = pagesRequestCount;
  pagesRequestCount = timer + frame - ownRequestCount;
  return pagesRequestCount !== before;
}

const observer = new MutationObserver((records) => {
  changeCount += 1;
  lastChange = performance.now();
  mayHaveNewControls ||= records.some(({ attributeName, addedNodes }) => attributeName === "class" || [...addedNodes].some((node) => node instanceof Element));
  if (isAwaited) tielineChanged("");
  isAwaited = false;
  // A "show password" button may make a new field. This observer runs before that field is first drawn.
  const roots = new Set(typedSecrets.size ? records.map((record) => /** @type {Document} */ (record.target.getRootNode())) : []);
  for (const root of roots) {
    for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (root.querySelectorAll?.("input, textarea") ?? [])) {
      const mark = marks.get(field) ?? typedSecrets.get(field.value);
      if (mark) mask(field, "", mark);
    }
  }
});

/** @param {Document | ShadowRoot} root */
function watchRoot(root) {
  if (watched.has(root)) return;
  watched.add(root);
  observer.observe(root, { subtree: true, childList: true, attributes: true, characterData: true });
}

/**
 * Returns whether the page may have new listeners or shadow roots that we have not been told of.
 * @param {boolean} isSurveyed Whether we have just been told.
 */
function needsSurvey(isSurveyed) {
  mayHaveNewControls &&= !isSurveyed;
  return mayHaveNewControls;
}

function reportNextChange() {
  isAwaited = true;
}

function mayBeMoving() {
  return (changeCount !== restingChangeCount && performance.now() - lastChange < 40) || document.getAnimations().some((animation) => animation.playState === "running");
}

/** Ends the pause that {@link pauseIfHuge} began, if there is such a pause. */
let resumeDrawing = () => {};

/**
 * Chromium lays a huge document out again for each frame while it is parsed, which takes several times as long as the
 * parsing. A view transition holds frames back and changes nothing in the page, so a transition is held until the first reading.
 */
function pauseIfHuge() {
  if (document.readyState !== "loading") return;
  if (document.all.length < HUGE_ELEMENT_COUNT) return void ownFrame(pauseIfHuge);
  const { promise, resolve } = Promise.withResolvers();
  const transition = document.startViewTransition(() => promise);
  // The page would get an error if the transition were skipped before it is ready.
  transition.ready.then(() => transition.skipTransition(), () => {});
  resumeDrawing = () => resolve(0);
  ownTimer(resumeDrawing, 1000);
}
if (top === window) ownFrame(pauseIfHuge);

/** Waits for the next drawn frame, but not for long, because an iframe that is off the screen is not drawn at all. */
function nextFrame() {
  resumeDrawing();
  return new Promise((resolve) => (ownFrame(resolve), ownTimer(() => resolve(0), 100)));
}

/** Returns the short animations that may bring something in or take it away. A page often changes again after them. */
function shortAnimations() {
  return document.getAnimations().filter((animation) => {
    const isPaint = animation instanceof CSSTransition && /color|shadow|border|outline|background/.test(animation.transitionProperty);
    return !isPaint && animation.playState === "running" && Number(animation.effect?.getComputedTiming().endTime) <= 600;
  });
}

/** @type {(event: Promise<unknown>, longest: number) => Promise<unknown>} */
const within = (event, longest) => new Promise((resolve) => (event.then(resolve), ownTimer(() => resolve(0), longest)));

/** The lowest priority gets its turn only when no input is left to handle, and a framework has no more rendering to do. */
function idle() {
  return new Promise((resolve) => ownTimer(() => scheduler.postTask(() => resolve(0), { priority: "background" })));
}

/** Waits for the short animations that are running. Returns whether there were any. */
async function finishAnimations() {
  await nextFrame();
  const running = shortAnimations();
  await within(Promise.allSettled(running.map((animation) => animation.finished)), 600);
  return running.length > 0;
}

/** Gives a menu or a tooltip that the page has put off for a moment the time to open. */
async function waitForHoverDelay() {
  await idle();
  if (hasPagePlannedWork()) await new Promise((resolve) => ownTimer(() => resolve(0), HOVER_DELAY_MS));
}

/**
 * Waits until the page has run all that is queued and has stopped changing, or plainly never will.
 * @param {boolean} untilDrawn
 */
async function settle(untilDrawn) {
  watchRoot(document);
  const start = performance.now();
  let hasPlannedWork = false;
  for (let end = start + 250, isAtRest = false; !isAtRest && performance.now() < end; ) {
    const seen = changeCount;
    await within(idle(), 200);
    const hasChanged = seen !== changeCount;
    if (!untilDrawn && !hasChanged) break;
    untilDrawn = true;
    // A page that has planned nothing will do nothing in the next frame, so that frame is not waited for.
    hasPlannedWork = hasPagePlannedWork() || hasPlannedWork;
    const drawn = changeCount;
    if (hasPlannedWork) await nextFrame().then(() => within(idle(), 200));
    const running = shortAnimations();
    if (running.length) {
      await within(Promise.allSettled(running.map((animation) => animation.finished)).then(nextFrame), 700);
      end = Math.min(performance.now() + 250, start + 900);
    }
    isAtRest = !running.length && drawn === changeCount && (hasPlannedWork || !hasChanged);
    if (isAtRest) restingChangeCount = changeCount;
  }
}

/**
 * @param {HTMLElement} field
 * @param {string} value
 * @param {string | null} mark What is read in the value's place, or null when the field gets plain text again.
 */
function mask(field, value, mark) {
  const property = "-webkit-text-security";
  if (mark === null) return void (marks.delete(field) && field.style.removeProperty(property));
  if (value.length > 1) typedSecrets.set(value, mark);
  marks.set(field, mark);
  if (!field.style.getPropertyValue(property)) field.style.setProperty(property, "disc", "important");
}

/** @param {Element} field */
function maskedAs(field) {
  return marks.get(field);
}

/** @type {Set<HTMLInputElement>} The password fields that were typed in since they were last asked for. */
const typedPasswordFields = new Set();
addEventListener(
  "input",
  (event) => {
    const [field] = event.composedPath();
    if (field instanceof HTMLInputElement && field.type === "password") typedPasswordFields.add(field);
  },
  true,
);

/**
 * Returns the passwords that were typed since the last call.
 * @param {string | null} mark What to read in their place from now on.
 */
function takeTypedPasswords(mark) {
  const fields = [...typedPasswordFields].filter((field) => field.value);
  typedPasswordFields.clear();
  if (mark) for (const field of fields) mask(field, field.value, mark);
  return fields.map((field) => field.value);
}
