/** Solvers for the pages that are built around one scripted widget. */

/** @typedef {import("./page.js").Page} Page */

const MONTH_AND_YEAR = /[A-Z][a-z]+\s\d{4}$/;

/**
 * @param {Page} page
 * @param {string} date As month/day/year.
 */
export async function pickDate(page, date) {
  const [month, day, year] = date.split("/").map(Number);
  await page.click(page.one("textbox", "datepicker"));
  for (;;) {
    const shown = new Date(`1 ${MONTH_AND_YEAR.exec(page.one("", MONTH_AND_YEAR).name)}`);
    const monthsAhead = (year - shown.getFullYear()) * 12 + (month - 1 - shown.getMonth());
    if (monthsAhead === 0) break;
    await page.click(page.one("", monthsAhead > 0 ? "Next" : "Prev"));
  }
  await page.click(page.one("link", `${day}`));
}

/**
 * @param {Page} page
 * @param {import("./page.js").Line} field
 * @param {string} text
 * @param {(suggestion: string) => boolean} fits
 */
export async function pickSuggestion(page, field, text, fits) {
  await page.fill(field, text);
  await page.click(await page.until(() => page.all("clickable").findLast(({ name }) => fits(name))));
}

/**
 * Drags the slider's handle once to learn what a pixel is worth, and again to come near. The arrow keys finish the move.
 * @param {Page} page
 * @param {number} value
 */
async function slide(page, value) {
  const handle = page.one("draggable");
  const isVertical = page.all("clickable", /vertical/).length > 0;
  const current = () => Number(page.one("text", /^-?\d+$/).name);
  const drag = (pixels) => page.act("drag", handle, { by: isVertical ? [0, -pixels] : [pixels, 0] });
  const start = current();
  const trial = Math.sign(value - start) * 10;
  if (trial !== 0) await drag(trial);
  if (current() !== start && current() !== value) await drag(Math.round(((value - current()) * trial) / (current() - start)));
  while (current() !== value) await page.act("press", handle, { combo: current() < value ? "right" : "left" });
}

/**
 * Opens each tab until one holds the task's link, and clicks the link.
 * @param {Page} page
 */
async function followHiddenLink(page) {
  for (const tab of page.all("tab")) if (page.all("clickable", page.quoted[0]).length === 0) await page.click(tab);
  await page.click(page.one("clickable", page.quoted[0]));
}

/** @type {Record<string, import("./page.js").Solver>} */
export const WIDGETS = {
  "click-collapsible-2": followHiddenLink,
  "click-tab-2": followHiddenLink,
  "click-dialog-2": (page) => page.click(page.one("button", page.quoted[0] === "x" ? "Close" : page.quoted[0])),

  async "choose-date"(page) {
    await pickDate(page, page.asked(/(\d+\/\d+\/\d+)/)[0]);
    await page.submit();
  },

  async "use-autocomplete"(page) {
    const [start, end = ""] = page.quoted;
    await pickSuggestion(page, page.one("textbox"), start, (name) => name.startsWith(start) && name.endsWith(end));
    await page.submit();
  },

  async "click-menu"(page) {
    const path = page.asked(/^Select (.*)/)[0].split(">");
    for (const [depth, name] of path.entries()) {
      await page.act(depth < path.length - 1 ? "hover" : "click_ref", await page.until(() => page.all("menuitem", name)[0]));
    }
  },

  async "click-pie"(page) {
    await page.click(page.one("clickable", "+"));
    await page.click(page.one("clickable", page.quoted[0]));
    await page.until(() => page.hasEnded);
  },

  async "navigate-tree"(page) {
    while (page.all("clickable", page.quoted[0]).length === 0) await page.click(page.one("clickable", /expandable-hitarea/));
    await page.click(page.all("clickable", page.quoted[0]).at(-1));
  },

  async "use-slider"(page) {
    await slide(page, Number(page.asked(/(-?\d+)/)));
    await page.submit();
  },

  async "form-sequence"(page) {
    await slide(page, Number(page.asked(/(-?\d+)/)));
    await page.submit(page.all("checkbox")[page.places[0]]);
  },

  async "use-spinner"(page) {
    const missing = () => page.asked(/(-?\d+)/) - page.one("spinbutton").value;
    while (missing() !== 0) await page.click(page.one("", missing() > 0 ? /\bup\b|-n$/ : /\bdown\b|-s$/));
    await page.submit();
  },
};
