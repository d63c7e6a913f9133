/** The pages that the tasks work on, and what is in them. */

export const FIELDS = {
  Name: "Ada Lovelace",
  Email: "ada@example.com",
  Company: "Analytical Engines",
  City: "London",
  Postcode: "SW1Y 4JH",
};

const CITIES = ["Lisbon", "Oslo", "Nairobi", "Lima", "Osaka", "Perth", "Quebec"];
const STATES = ["open", "paid", "shipped"];

export const ROWS = Array.from({ length: 5000 }, (_, index) => [
  `${index + 1}`,
  `Customer ${index + 1}`,
  CITIES[index % CITIES.length],
  (((index + 1) * 7919) % 100_000 / 100).toFixed(2),
  STATES[index % STATES.length],
]);

/**
 * The empty icon keeps a browser from asking for one, which some tools would wait for or report.
 * @param {string} title
 * @param {string} body
 */
function page(title, body) {
  return `<!doctype html><html lang="en"><meta charset="utf-8"><title>${title}</title><link rel="icon" href="data:,">${body}`;
}

const links = Array.from({ length: 40 }, (_, index) => `<li><a href="/section/${index + 1}">Section ${index + 1}</a></li>`);
const inputs = Object.keys(FIELDS).map((name) => `<p><label>${name} <input name="${name}"></label></p>`);

export const BLANK = page("Blank", "<p>Nothing is here.</p>");

export const FORM = page(
  "Sign up",
  `<nav><ul>${links.join("")}</ul></nav>
  <main><h1>Sign up</h1><form method="post" action="/form">${inputs.join("")}<button>Submit</button></form></main>`,
);

/** @param {string} code */
export const confirmation = (code) => page("Done", `<main><h1>Thank you</h1><p>Your confirmation code is ${code}.</p></main>`);

/**
 * @param {string} tag
 * @param {string[]} cells
 */
const row = (tag, cells) => `<tr>${cells.map((cell) => `<${tag}>${cell}</${tag}>`).join("")}</tr>`;

export const TABLE = page(
  "Orders",
  `<h1>Orders</h1><table><thead>${row("th", ["Order", "Name", "City", "Total", "State"])}</thead>
  <tbody>${ROWS.map((cells) => row("td", cells)).join("\n")}</tbody></table>`,
);

export const APP = page("Chores", `<div id="root"></div><script src="/app.js"></script>`);

export const CHORES = ["Water the plants", "Pay the rent", "Call the bank", "Book a dentist", "Sweep the yard"];
