/** Solvers for the pages that ask for text to be typed, chosen, selected or scrolled. */
import { setTimeout as sleep } from "node:timers/promises";

import { least } from "./page.js";

/** @typedef {import("./page.js").Page} Page */

/** These are the values that CSS gives to the names. */
const COLOURS = { red: "#ff0000", orange: "#ffa500", yellow: "#ffff00", green: "#008000", blue: "#0000ff", purple: "#800080" };

/** @param {string[]} colours Two texts that each hold a colour as `#rrggbb`. */
function distanceBetween(...colours) {
  const [first, second] = colours.map((text) => /#(..)(..)(..)/.exec(text).slice(1).map((channel) => parseInt(channel, 16)));
  return Math.hypot(...first.map((channel, index) => channel - second[index]));
}

/** @param {string} text */
const wordsOf = (text) => text.match(/[a-z]+/gi);

/**
 * @param {Page} page
 * @param {"up" | "down"} direction
 */
async function scrollToEnd(page, direction) {
  const area = page.one("textbox");
  const atEnd = direction === "up" ? /scrolled to 0 of/ : /scrolled to (\d+) of \1 /;
  while (!atEnd.test(await page.act("scroll", area, { direction })));
}

/** @type {Record<string, import("./page.js").Solver>} */
export const FORMS = {
  "enter-text": (page) => page.answer(page.quoted[0]),
  "enter-password": (page) => page.answer(page.quoted[0], page.quoted[0]),
  "enter-date": (page) => page.answer(page.task.replace(/.* (\d+)\/(\d+)\/(\d+).*/, "$3-$1-$2")),
  "find-word": (page) => page.answer(wordsOf(page.one("text").name).at(page.places[0] ?? -1)),
  "text-transform": (page) => page.answer(page.one("text").name.replaceAll(" ", "")),
  "visual-addition": (page) => page.answer(page.all("shape").length),
  "read-table": (page) => page.answer(page.one("text", new RegExp(`^${page.asked(/value of (.*) into/)}\\|`)).name.split("|")[1]),

  async "enter-time"(page) {
    const [hour, minute, half] = page.asked(/(\d+):(\d+) ([AP]M)/);
    await page.answer(`${`${(hour % 12) + (half === "PM" ? 12 : 0)}`.padStart(2, "0")}:${minute}`);
  },

  async "simple-algebra"(page) {
    const [left, operator, right, , total] = page.one("text").name.split(" ");
    if (operator === "+") await page.answer(total - (left === "x" ? right : left));
    else await page.answer(left === "x" ? Number(total) + Number(right) : left - total);
  },

  async "guess-number"(page) {
    for (let lowest = 0, highest = 9; !page.hasEnded; ) {
      const guess = Math.floor((lowest + highest) / 2);
      await page.fill(page.one("spinbutton"), guess);
      await page.submit();
      if (page.all("text", /higher/).length > 0) lowest = guess + 1;
      else highest = guess - 1;
    }
  },

  async "choose-list"(page) {
    await page.act("select", page.one("combobox"), { value: page.asked(/^Select (.*) from the/)[0] });
    await page.submit();
  },

  async "click-scroll-list"(page) {
    await page.act("select", page.one("combobox"), { values: page.asked(/^Select (.*) from the/)[0].split(", ") });
    await page.submit();
  },

  async "login-user-popup"(page) {
    for (const [index, field] of page.all("textbox").entries()) {
      // The popup opens when a field gets the focus.
      await page.click(field);
      await page.click(...page.all("button", "Cancel"));
      await page.fill(field, page.quoted[index]);
    }
    await page.click(page.one("button", "OK"));
  },

  async "multi-layouts"(page) {
    const [genre, director, year] = page.asked(/for (.*) movies directed by (.*) from year (\d+)/);
    const labels = page.all("", /genre|director|year|date/i);
    for (const [index, field] of page.all("textbox").entries()) {
      await page.fill(field, /genre/i.test(labels[index].name) ? genre : /director/i.test(labels[index].name) ? director : year);
    }
    await page.click(page.all("", /^(Submit|Search|Go!)$/).findLast(({ ref }) => ref));
  },

  async "copy-paste"(page) {
    await page.act("select_text", page.one("textbox", "to-copy"));
    await page.act("press", undefined, { combo: "ctrl+c" });
    await page.act("press", page.one("textbox", "answer-input"), { combo: "ctrl+v" });
    await page.submit();
  },

  async "highlight-text"(page) {
    await page.act("select_text", undefined, { text: page.one("text").name });
    await page.submit();
  },

  async "text-editor"(page) {
    const [text] = page.asked(/the text (\S+) the/);
    const [kind, style] = page.asked(/the (style|color) (\w+)/);
    await page.act("select_text", page.one("textbox"), { text });
    // The editor is slow to notice a selection that a script has set, and a click on its toolbar before then loses it.
    await sleep(300);
    if (kind === "color") {
      await page.click(page.one("", /picker/));
      await page.click(least(page.all("clickable", /#[\da-f]{6}/), ({ name }) => distanceBetween(name, COLOURS[style])));
    } else {
      await page.click(page.one("button", new RegExp(style.slice(0, 4))));
    }
    await page.submit();
  },

  async "scroll-text-2"(page) {
    await scrollToEnd(page, page.task.includes("bottom") ? "down" : "up");
    await page.submit();
  },

  async "sign-agreement"(page) {
    const [name, button = "Cancel"] = page.quoted;
    if (name) {
      await scrollToEnd(page, "down");
      await page.fill(page.one("textbox", "Name"), name);
    }
    await page.click(page.one("button", button));
  },
};
