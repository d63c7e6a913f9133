/** What a solver has: the lines that the `browser` tool gives for a page, and the tool's actions on them. */
import assert from "node:assert/strict";

/** @typedef {(request: Record<string, unknown>) => Promise<string>} Browser */
/** @typedef {(page: Page) => Promise<unknown>} Solver */
/** @typedef {[number, number]} Point */
/**
 * @typedef {object} Line
 * @property {string} role It is `text` for words that stand alone.
 * @property {string} name
 * @property {string} [ref]
 * @property {string} [value]
 * @property {string} states Whatever follows the ref.
 * @property {Point} [at] The middle of a shape in a drawing.
 * @property {Point} [size]
 */

/** A solver may neither run a script nor load a page, and `batch` could hold either. */
const ALLOWED_ACTIONS = ["text", "click_ref", "hover", "drag", "select_text", "fill", "select", "check", "press", "type", "scroll"];
/** This ends a solver that would go on for ever. */
const MOST_ACTIONS = 100;

const LINE = /^ *(?:(\w+) )?("(?:[^"\\]|\\.)*")(?: \[(e\d+)\])?(.*)$/;

/**
 * @param {string} answer
 * @returns {Line[]}
 */
function parse(answer) {
  return answer.split("\n").flatMap((text) => {
    const [, role = "text", name, ref, states] = LINE.exec(text) ?? [];
    if (!name || role === "page") return [];
    const value = /value=("(?:[^"\\]|\\.)*")/.exec(states)?.[1];
    const [at, size] = [/ at (-?\d+),(-?\d+)/, / (\d+)x(\d+)/].map((pattern) => pattern.exec(states)?.slice(1).map(Number));
    return { role, name: JSON.parse(name), ref, value: value && JSON.parse(value), states, at, size };
  });
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number} measure
 */
export const least = (items, measure) => items.toSorted((a, b) => measure(a) - measure(b))[0];

export class Page {
  #browser;
  #actions = 0;

  /**
   * @param {Browser} browser
   * @param {string} answer What `navigate` answered.
   */
  constructor(browser, answer) {
    this.#browser = browser;
    this.lines = parse(answer);
    this.task = this.lines[0].name;
    /** The words that the task has in quotes. */
    this.quoted = [...this.task.matchAll(/"(.*?)"/g)].map(([, words]) => words);
    /** The task's ordinal numbers, counted from 0. */
    this.places = [...this.task.matchAll(/(\d+)(?:st|nd|rd|th)\b/g)].map(([, number]) => number - 1);
  }

  get hasEnded() {
    return this.all("text", /^Episodes done: [1-9]/).length > 0;
  }

  /**
   * Returns the pattern's groups in the task, or none if it does not match.
   * @param {RegExp} pattern
   */
  asked(pattern) {
    return pattern.exec(this.task)?.slice(1) ?? [];
  }

  /**
   * Returns the matching lines below the task.
   * @param {string} role It is empty for any role.
   * @param {string | RegExp} [name]
   */
  all(role, name = /^/) {
    const isNamed = (line) => (typeof name === "string" ? line.name === name : name.test(line.name));
    return this.lines.slice(1).filter((line) => (!role || line.role === role) && isNamed(line));
  }

  /**
   * @param {string} role
   * @param {string | RegExp} [name]
   */
  one(role, name) {
    return this.all(role, name)[0] ?? assert.fail(`No line is ${role} ${name ?? ""}.`);
  }

  /** @param {Line} line */
  after(line) {
    return this.lines.slice(this.lines.indexOf(line) + 1);
  }

  /** @param {Line} line */
  before(line) {
    return this.lines[this.lines.indexOf(line) - 1];
  }

  async read() {
    this.lines = parse(await this.#browser({ action: "text" }));
  }

  /**
   * Acts, and then reads the page again.
   * @param {string} action
   * @param {Line | undefined} line
   * @param {Record<string, unknown>} [rest]
   */
  async act(action, line, rest) {
    assert.ok(ALLOWED_ACTIONS.includes(action), `A solver may not use ${action}.`);
    // A click after the end would start another episode, and so give the solver a second try.
    assert.ok(!this.hasEnded, "The episode ended before the solver did.");
    assert.ok(++this.#actions <= MOST_ACTIONS, `The solver took more than ${MOST_ACTIONS} actions.`);
    const answer = await this.#browser({ ...rest, action, ref: line?.ref });
    await this.read();
    return answer;
  }

  /**
   * Reads the page until it shows something that a timer brings about.
   * @template Found
   * @param {() => Found} find
   */
  async until(find) {
    for (const began = performance.now(); !find(); await this.read()) {
      assert.ok(performance.now() - began < 5000, "What the solver waited for never came.");
    }
    return find();
  }

  /** @param {Line[]} lines */
  async click(...lines) {
    for (const line of lines) await this.act("click_ref", line ?? assert.fail("The line to click is missing."));
  }

  /**
   * @param {Line} line
   * @param {string | number} text
   */
  fill(line, text) {
    return this.act("fill", line, { text: `${text}` });
  }

  /** @param {Line[]} lines What to click first. */
  async submit(...lines) {
    await this.click(...lines);
    await this.click(this.one("button", "Submit"));
  }

  /**
   * Fills the page's text fields in order, and submits them.
   * @param {(string | number)[]} values
   */
  async answer(...values) {
    const fields = this.all("textbox").slice(-values.length);
    for (const [index, value] of values.entries()) await this.fill(fields[index], value);
    await this.click(this.one("button"));
  }
}
