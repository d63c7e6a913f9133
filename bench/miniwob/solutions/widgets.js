/** Solutions for the pages that are built around one scripted widget. */
/* global COLOR_MAP, jQuery, ui_utils */
import { wait } from "../page/clock.js";
import { all, asked, bold, centreOf, isShown, one, places, quoted, task, textOf, withText } from "../page/find.js";
import { click, dragBy, fill, hover, press, selectText, submit } from "../page/steps.js";

/**
 * @param {string} field
 * @param {string} date As month/day/year.
 */
export function* pickDate(field, date) {
  const [month, day, year] = date.split("/").map(Number);
  yield click(field);
  for (;;) {
    const shown = one(".ui-datepicker td[data-month]").dataset;
    const monthsAhead = (year - shown.year) * 12 + (month - 1 - shown.month);
    if (monthsAhead === 0) break;
    yield click(monthsAhead > 0 ? ".ui-datepicker-next" : ".ui-datepicker-prev");
  }
  yield click(withText(".ui-datepicker td a", `${day}`));
}

/**
 * @param {string} field
 * @param {string} typed
 * @param {(suggestion: string) => boolean} fits
 */
export function* pickSuggestion(field, typed, fits) {
  yield fill(field, typed);
  yield click(all(".ui-autocomplete li").find((item) => isShown(item) && fits(textOf(item))));
}

/**
 * Drags a slider's handle. A click on its track would serve as well.
 * @param {Element} track
 * @param {number} value
 */
function* slide(track, value) {
  const { min, max, orientation } = jQuery(track).slider("option");
  const handle = track.querySelector(".ui-slider-handle");
  const current = () => jQuery(track).slider("value");
  const share = (value - min) / (max - min);
  const box = track.getBoundingClientRect();
  const { x, y } = centreOf(handle);
  const distance = orientation === "horizontal" ? { x: box.left + box.width * share - x, y: 0 } : { x: 0, y: box.bottom - box.height * share - y };
  yield dragBy([handle, track], distance);
  // A pixel can be worth more than one step, so the arrow keys finish the move.
  while (current() !== value) yield press(handle, current() < value ? "ArrowRight" : "ArrowLeft");
}

/**
 * Opens the panel that holds the task's link, and clicks the link.
 * @param {(panel: Element) => Element} openerOf
 */
function* followHiddenLink(openerOf) {
  const links = all(".alink").filter((link) => textOf(link) === quoted()[0]);
  const link = links.find(isShown) ?? links[0];
  if (!isShown(link)) yield click(openerOf(link.closest("[role=tabpanel]")));
  yield click(link);
}

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const WIDGETS = {
  "click-dialog": () => [click(".ui-dialog-titlebar-close")],
  "click-dialog-2": () => [click(withText(".ui-dialog-buttonset button", quoted()[0]) ?? ".ui-dialog-titlebar-close")],
  "click-tab": () => [click(`[href="#tabs-${asked(/#(\d)/)}"]`)],
  "click-collapsible click-collapsible-nodelay": () => [click("#area h3"), submit()],
  "click-collapsible-2 click-collapsible-2-nodelay": () => followHiddenLink((panel) => panel.previousElementSibling),
  "click-tab-2 click-tab-2-easy click-tab-2-hard": () => followHiddenLink((panel) => one(`[href="#${panel.id}"]`)),
  // Its second tab is empty, and opening that tab is the answer when the first lacks the link.
  "click-tab-2-medium": () => [click(withText(".alink", quoted()[0]) ?? '[href="#tabs-2"]')],

  *"choose-date choose-date-easy choose-date-medium choose-date-nodelay"() {
    yield* pickDate("#datepicker", asked(/(\d+\/\d+\/\d+)/)[0]);
    yield submit();
  },

  *"use-autocomplete use-autocomplete-nodelay"() {
    const [start, end = ""] = bold();
    const country = ui_utils.COUNTRIES.find((name) => name.startsWith(start) && name.endsWith(end));
    yield* pickSuggestion("#tags", start, (suggestion) => suggestion === country);
    yield submit();
  },

  *"click-menu"() {
    const path = asked(/^Select (.*)/)[0].split(">");
    for (const name of path.slice(0, -1)) yield hover(withText("#menu div", name));
    yield click(withText("#menu div", path.at(-1)));
  },

  *"click-menu-2"() {
    const [, label] = quoted();
    const item = label ? withText("#menu div", label) : one(`#menu .${one("#query .ui-icon").classList[1]}`).parentElement;
    yield click("#open-menu");
    if (!isShown(item)) yield hover(withText("#menu div", "Playback"));
    yield click(item);
  },

  *"click-pie click-pie-nodelay"() {
    wait(2000);
    yield click(["#wheelnav-divWheel-spreadertitle", "#wheelnav-divWheel-spreader"]);
    wait(2000);
    const title = withText("[id^=wheelnav-divWheel-title]", bold()[0]);
    yield click([title, `#${title.id.replace("title", "slice")}`]);
    wait(2000);
  },

  *"navigate-tree"() {
    const name = withText("#tree span", quoted()[0]);
    for (const folder of all("#tree li").filter((item) => item.contains(name) && item !== name.parentElement)) {
      yield click([folder.querySelector("span"), folder.querySelector(".hitarea")]);
    }
    // A file's row holds nothing but its name.
    yield click(name.matches(".file") ? [name, name.parentElement] : name);
  },

  *"use-slider use-slider-2"() {
    const values = task().match(/-?\d+/g).map(Number);
    for (const [index, track] of all(".ui-slider").entries()) yield* slide(track, values[index]);
    yield submit();
  },

  *"form-sequence"() {
    yield* slide(one("#slider"), Number(asked(/^Select (-?\d+)/)));
    yield click(all("[type=checkbox]")[places()[0]]);
    yield submit();
  },

  *"form-sequence-3"() {
    yield click(".selectric");
    yield click(withText(".selectric-items li", asked(/^Choose (.*) from/)[0]));
    yield click(withText("#buttons button", quoted()[0]));
  },

  *"use-spinner"() {
    // The page stops every key, so only the arrows can change the value.
    const value = Number(asked(/(-?\d+)/));
    while (Number(one("#spinner").value) !== value) yield click(one("#spinner").value < value ? ".ui-spinner-up" : ".ui-spinner-down");
    yield submit();
  },

  *"text-editor"() {
    const [word, style] = bold().map((text) => text.trim());
    const words = textOf(".ql-editor").split(" ");
    const start = words.slice(0, words.indexOf(word)).reduce((length, earlier) => length + earlier.length + 1, 0);
    yield word === "everything" ? selectText(".ql-editor") : selectText(".ql-editor", start, start + word.length);
    if (style in COLOR_MAP) {
      yield click(".ql-color .ql-picker-label");
      yield click(`.ql-picker-item[data-value="${COLOR_MAP[style][0]}"]`);
    } else {
      yield click({ bold: ".ql-bold", italics: ".ql-italic", underlined: ".ql-underline" }[style]);
    }
    yield submit();
  },
};
