/** Solutions for the pages that ask for text, or for a choice in a plain field. */
/* global getComputedStyle, ui_utils */
import { all, asked, bold, one, places, quoted, task, textOf, withText } from "../page/find.js";
import { click, fill, scroll, select, selectText, submit } from "../page/steps.js";

/**
 * Fills the page's fields in order, and submits them.
 * @param {(string | number)[]} values
 */
function* answer(...values) {
  for (const [index, value] of values.entries()) yield fill(all("#area input")[index], value);
  yield submit();
}

/** @param {string} heading */
const valueInTable = (heading) => textOf(withText("#tab td:first-child", heading).nextElementSibling);

/** @param {string} text */
const wordsOf = (text) => text.match(/[a-z]+/gi);

/** @param {string} colour As CSS computes it. */
const hexOf = (colour) => colour.match(/\d+/g).map((part) => Number(part).toString(16).padStart(2, "0")).join("");

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const FORMS = {
  "enter-text enter-text-dynamic": () => answer(quoted()[0]),
  "enter-text-2": () => answer(task().includes("upper case") ? quoted()[0].toUpperCase() : quoted()[0].toLowerCase()),
  "enter-password": () => answer(quoted()[0], quoted()[0]),
  "enter-date": () => answer(bold()[0].replace(/(\d+)\/(\d+)\/(\d+)/, "$3-$1-$2")),
  "login-user": () => answer(...quoted()),
  "text-transform": () => answer(textOf("#captcha")),
  "find-word": () => answer(wordsOf(textOf("#area p"))[places()[0]]),
  "read-table": () => answer(valueInTable(bold()[0])),
  "read-table-2": () => answer(...all("#form label").map((label) => valueInTable(label.dataset.key))),
  "visual-addition": () => answer(all(".addition-block").length),
  "use-colorwheel": () => answer(ui_utils.colorNameToHex(asked(/^Select (.*) with/)[0]).slice(1)),
  "use-colorwheel-2": () => answer(hexOf(getComputedStyle(one(".cc")).backgroundColor)),
  "highlight-text": () => [selectText("#randomText"), submit()],
  "highlight-text-2": () => [selectText(all("#randomText p")[places()[0]]), submit()],
  "scroll-text-2": () => [scroll("#text-area", asked(/(top|bottom)/)[0]), submit()],

  "enter-time"() {
    const [hour, minute, half] = asked(/(\d+):(\d+)\s*([AP]M)?/);
    const hourOfDay = half ? (hour % 12) + (half === "PM" ? 12 : 0) : hour;
    return answer(`${`${hourOfDay}`.padStart(2, "0")}:${minute}`);
  },

  "simple-arithmetic"() {
    const [left, operator, right] = textOf("#math-problem").split(" ");
    return answer({ "+": Number(left) + Number(right), "-": left - right, x: left * right }[operator]);
  },

  "simple-algebra"() {
    const [left, operator, right, , total] = textOf("#math-problem").split(" ");
    if (operator === "+") return answer(total - (left === "x" ? right : left));
    return answer(left === "x" ? Number(total) + Number(right) : left - total);
  },

  *"scroll-text"() {
    yield scroll("#text-area", "bottom");
    yield* answer(wordsOf(one("#text-area").value).at(-1));
  },

  *"copy-paste copy-paste-2"() {
    const source = all("textarea")[places()[0] ?? 0];
    yield selectText(source);
    yield* answer(source.value);
  },

  *"choose-list click-scroll-list"() {
    const list = `, ${asked(/^Select (.*) from the/)}, `;
    for (const option of all("option")) if (list.includes(`, ${option.text}, `)) yield select(option);
    yield click("#area button");
  },

  *"form-sequence-2"() {
    const [radio, field] = places();
    yield click(all("[type=radio]")[radio]);
    yield fill(all("[type=text]")[field], quoted()[0]);
    yield submit();
  },

  *"login-user-popup"() {
    for (const [index, field] of ["#username", "#password"].entries()) {
      yield click(field);
      if (all("#popup").length > 0) yield click("#popup-cancel");
      yield fill(field, quoted()[index]);
    }
    yield submit();
  },

  *"multi-layouts multi-orderings"() {
    const [genre, director, year] = bold();
    for (const field of all("#area input")) {
      const label = textOf(field.closest("p, tr, .row, .field, .ui-entry"));
      yield fill(field, label.includes("Genre") ? genre : label.includes("Director") ? director : year);
    }
    yield click("#area button, .final, .ui-submit");
  },

  *"sign-agreement"() {
    const [name, button = "Cancel"] = quoted();
    if (name) {
      yield scroll("#text-area", "bottom");
      yield fill("#name", name);
    }
    yield click(withText("#area button", button));
  },
};
