/** Solvers for the pages that imitate a small application. */
import { least } from "./page.js";
import { pickDate, pickSuggestion } from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */

/**
 * The first line with some name below another line.
 * @param {Page} page
 * @param {import("./page.js").Line} line
 * @param {string} name
 */
const below = (page, line, name) => page.after(line).find((later) => later.name === name);

/**
 * Books the flight that the task asks for, from a list in which each has a duration and a button with its price.
 * @param {Page} page
 */
async function bookFlight(page) {
  const minutes = page.all("text", /\d+h \d+m/).map(({ name }) => /(\d+)h (\d+)m/.exec(name)).map(([, hours, rest]) => hours * 60 + Number(rest));
  const buttons = page.all("button", /\$\d+/);
  const measures = /shortest|longest/.test(page.task) ? minutes : buttons.map(({ name }) => Number(name.split("$")[1]));
  const sign = /cheapest|shortest/.test(page.task) ? 1 : -1;
  await page.click(least(buttons, (button) => sign * measures[buttons.indexOf(button)]));
}

/** @type {Record<string, import("./page.js").Solver>} */
export const APPLICATIONS = {
  "buy-ticket": bookFlight,

  async "book-flight"(page) {
    const [origin, destination, date] = page.asked(/from: (.*) to: (.*) on (.*)\./);
    await pickSuggestion(page, page.one("textbox", "From:"), origin, (airport) => airport.includes(origin));
    await pickSuggestion(page, page.one("textbox", "To:"), destination, (airport) => airport.includes(destination));
    await pickDate(page, date);
    await page.click(page.one("button", "Search"));
    await bookFlight(page);
  },

  async "email-inbox"(page) {
    const email = page.one("clickable", new RegExp(`^${page.asked(/email by (\S+)/)} `));
    const [icon] = page.asked(/the (trash|star) icon/);
    if (icon) return page.click(below(page, email, icon));
    const [recipient] = page.asked(/forward that email to (.*)\./);
    await page.click(email);
    await page.click(page.one("clickable", recipient ? "Forward" : "Reply"));
    await page.fill(page.one("textbox"), recipient ?? page.quoted[0]);
    await page.click(page.one("clickable", /send/));
  },

  async "social-media"(page) {
    const post = page.one("text", new RegExp(`${page.asked(/(@[^,]+)/)} `));
    const icon = below(page, post, page.quoted[0].toLowerCase());
    if (icon) return page.click(icon);
    await page.click(below(page, post, "more"));
    await page.click(page.one("clickable", new RegExp(`^${page.quoted[0]}`)));
  },

  async "search-engine"(page) {
    await page.answer(page.quoted[0]);
    const results = () => page.all("link", /[a-z]/i);
    const [place, perPage] = [page.places[0], results().length];
    if (place >= perPage) await page.click(page.one("link", `${Math.floor(place / perPage) + 1}`));
    await page.click(results()[place % perPage]);
  },

  async "phone-book"(page) {
    const [name, detail] = page.asked(/^Find (.*) in the contact book and click on their (\w+)/);
    while (page.one("heading").name !== name) await page.click(page.one("link", ">"));
    await page.click(page.after(page.one("text", new RegExp(`^${detail}:`, "i")))[0]);
  },

  async "order-food"(page) {
    const [count, kind] = page.asked(/^Order (\d+) items that are (.*)/);
    const dishes = kind ? Array(Number(count)).fill(page.one("img", kind)) : page.all("text").filter(({ name }) => page.task.includes(name));
    await page.click(...dishes.map((dish) => below(page, dish, "+")), page.one("button", "Order!"));
  },

  async terminal(page) {
    const [extension] = page.asked(/extension (\.\S+)/);
    const run = async (text) => {
      await page.act("type", undefined, { text });
      await page.act("press", undefined, { combo: "enter" });
    };
    await page.click(page.one("", "terminal"));
    await run("ls");
    const files = page.after(page.one("", /\bls$/))[0].name.split(/\s+/);
    await run(`rm ${files.find((file) => (extension ? file.endsWith(extension) : !file.includes(".")))}`);
  },
};
