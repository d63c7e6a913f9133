/** Solutions for the pages that imitate a small application. */
/* global currentFiles */
import { all, argumentsOf, asked, bold, centreOf, isShown, least, one, places, quoted, task, textOf, withText } from "../page/find.js";
import { moveMouse, releaseMouse } from "../page/input.js";
import { click, dragTo, fill, press } from "../page/steps.js";
import { pickDate, pickSuggestion } from "./widgets.js";

/** @param {string} user */
const postsBy = (user) => all(".media").filter((post) => textOf(post.querySelector(".username")) === user);

/**
 * @param {Element} first
 * @param {Element} second
 */
function overlap(first, second) {
  const [a, b] = [first.getBoundingClientRect(), second.getBoundingClientRect()];
  return Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > a.height / 2;
}

/** @type {Record<string, import("../page/steps.js").Solution>} */
export const APPLICATIONS = {
  *[`email-inbox email-inbox-delete email-inbox-forward email-inbox-forward-nl email-inbox-forward-nl-turk email-inbox-important
    email-inbox-nl-turk email-inbox-noscroll email-inbox-reply email-inbox-star-reply`]() {
    const [{ action, email, forward, reply }, emails] = argumentsOf("bindClickEvents");
    const thread = all("#main .email-thread")[emails.indexOf(email)];
    if (action === "delete" || action === "important") {
      yield click(thread.querySelector(action === "delete" ? ".trash" : ".star"));
      return;
    }
    yield click(thread);
    yield click(`.email-${action}`);
    yield action === "reply" ? fill("#reply-text", reply) : fill(".forward-sender", forward);
    yield click(`#send-${action}`);
  },

  *"book-flight book-flight-nodelay"() {
    const [kind, origin, destination, date] = bold();
    yield* pickSuggestion("#flight-from", origin, (airport) => airport.includes(origin));
    yield* pickSuggestion("#flight-to", destination, (airport) => airport.includes(destination));
    yield* pickDate("#datepicker", date);
    yield click("#search");
    const measure = kind === "cheapest" ? "price" : "duration";
    yield click(least(all(".flight"), (flight) => flight.querySelector(`[data-${measure}]`).dataset[measure]).querySelector("button"));
  },

  *"social-media"() {
    const [user, label] = bold();
    const [post] = postsBy(user);
    const control = all("li", post).find((item) => textOf(item).startsWith(label)) ?? post.querySelector(`.${label.toLowerCase()}`);
    if (!isShown(control)) yield click(post.querySelector(".more"));
    yield click(control);
  },

  *"social-media-all social-media-some"() {
    const [label, ...rest] = bold();
    const posts = postsBy(rest.pop()).slice(0, rest[0]);
    for (const post of posts) yield click(post.querySelector(`.${label.toLowerCase()}`));
    yield click("#submitRow button");
  },

  *"search-engine"() {
    const [place] = places();
    yield fill("#search-text", quoted()[0]);
    yield click("#search");
    if (place >= 3) yield click(withText("#pagination a", `${Math.floor(place / 3) + 1}`));
    yield click(`[data-result="${place}"]`);
  },

  *"phone-book"() {
    const [, { index, property }] = argumentsOf("bindClickEvents");
    for (let turned = 0; turned < index; turned++) yield click("#pagination .next a");
    yield click(`#contact .${property}`);
  },

  *"order-food"() {
    const [count, kind] = asked(/^Order (\d+) items that are (.*)/);
    const dishes = kind
      ? Array(Number(count)).fill(one(`.types [alt="${kind}"]`).closest(".food-item"))
      : all(".food-item").filter((dish) => task().includes(dish.dataset.item));
    for (const dish of dishes) yield click(dish.querySelector(".add"));
    yield click("#submit-order button");
  },

  *"daily-calendar"() {
    const [length, unit, hour, half] = asked(/a ([\d.]+) (min|hour).* between (\d+)([AP]M)/);
    const count = unit === "min" ? length / 30 : length * 2;
    const first = ((hour % 12) + (half === "PM" ? 12 : 0)) * 2;
    const slots = all(".half-hour").slice(first, first + 8);
    const runs = slots.map((_, start) => slots.slice(start, start + count));
    const free = runs.find((run) => run.length === count && !run.some((slot) => all(".event").some((event) => overlap(slot, event))));
    yield dragTo(free[0], free.at(-1), { x: 5, y: 5 });
    // The drag must end on the new event. Where the hours' rows wrap, the page draws that an hour above its slots.
    if (all("#event-name").length === 0) {
      one("#newEvent").scrollIntoView({ block: "nearest" });
      moveMouse(centreOf("#newEvent"));
      releaseMouse();
    }
    yield fill("#event-name", quoted()[0]);
    yield click("#controls .create");
  },

  *terminal() {
    const [extension] = bold();
    const file = currentFiles.find((name) => (extension.startsWith(".") ? name.endsWith(extension) : !name.includes(".")));
    // A click on the terminal gives the focus to a field that cannot be seen.
    for (const command of ["ls", `rm ${file}`]) yield press(["#terminal", "#terminal-target"], ...command, "Enter");
  },
};
