/** Runs in each page before its own scripts, and lets `measure.js` take the page's solution a step at a time. */
/* global document, location, window, WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL */
import { APPLICATIONS } from "../solutions/applications.js";
import { CLICKS } from "../solutions/clicks.js";
import { FORMS } from "../solutions/forms.js";
import { GAMES } from "../solutions/games.js";
import { POINTER } from "../solutions/pointer.js";
import { WIDGETS } from "../solutions/widgets.js";
import { installClock } from "./clock.js";
import { watchFunctions } from "./find.js";
import { standsFor } from "./rule.js";
import { settle } from "./settle.js";

/** Each key names the pages that share a solution, with spaces between them. */
const SOLUTIONS = { ...APPLICATIONS, ...CLICKS, ...FORMS, ...GAMES, ...POINTER, ...WIDGETS };
const MOST_STEPS = 100;

/** @type {import("./steps.js").Step | undefined} The step that is about to be performed. */
let coming;
/** @type {string[]} The refs of the latest snapshot. */
let offered = [];
/** @type {Map<string, Element | null>} */
const elementsByRef = new Map();

/** Stops before each step, and performs it when it is resumed. */
async function* episode() {
  const [, page] = /([^/]+)\.html$/.exec(location.pathname);
  const solution = Object.entries(SOLUTIONS).find(([pages]) => pages.split(/\s+/).includes(page))?.[1];
  if (!solution) throw new Error("the page has no solution");
  let count = 0;
  await settle();
  for (const step of solution()) {
    if (++count > MOST_STEPS) throw new Error("the solution does not end");
    yield step;
    step.perform();
    await settle();
    if (WOB_DONE_GLOBAL) break;
  }
  if (!WOB_DONE_GLOBAL) throw new Error("the page gave no reward");
  if (!(WOB_RAW_REWARD_GLOBAL > 0)) throw new Error(`the reward was ${WOB_RAW_REWARD_GLOBAL}`);
}
const steps = episode();

/** @param {unknown} value */
const reply = (value) => `reply<${encodeURIComponent(JSON.stringify(value))}>`;

/** @param {import("./steps.js").Target} target */
function describe({ elements: [element] }) {
  const html = element.outerHTML.replace(/ (style|data-number)="[^"]*"/g, "").replace(/\s+/g, " ");
  return `${coming.action} ${html.length > 110 ? `${html.slice(0, 110)}…` : html}`;
}

/** Replies with the first target that no known ref stands for, and the refs whose elements are not yet known. */
function standing() {
  const referred = offered.map((ref) => elementsByRef.get(ref)).filter(Boolean);
  const missed = coming.targets.find((target) => !referred.some((element) => standsFor(element, target)));
  return reply({ missed: missed && describe(missed), unknown: offered.filter((ref) => !elementsByRef.has(ref)) });
}

window.reference = {
  /** Performs the coming step, and replies with the next one, or with the failure if the solution has ended in one. */
  async advance() {
    try {
      coming = (await steps.next()).value;
      return reply({ step: coming && describe(coming.targets[0]) });
    } catch (error) {
      return reply({ failure: error.message });
    }
  },

  /**
   * @param {string[]} refs
   * @param {boolean} kept Whether those from earlier snapshots still name the same elements.
   */
  offer(refs, kept) {
    offered = refs;
    if (!kept) elementsByRef.clear();
    return standing();
  },

  /**
   * @param {string} ref
   * @param {Element | null} element
   */
  identify(ref, element) {
    elementsByRef.set(ref, element);
    return standing();
  },
};

installClock();
document.addEventListener("DOMContentLoaded", watchFunctions);
