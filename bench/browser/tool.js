/** What the tasks ask of a tool. Each file in `tools/` does these things in its own tool's leanest way. */

/**
 * @typedef {object} Place What a tool is given to start with.
 * @property {import("../support/cleanups.js").Cleanups} cleanups
 * @property {string} folder An empty folder of its own.
 * @property {(text: string) => string} received Counts text that the agent receives, and returns it.
 */

/**
 * @typedef {object} Tool Every call returns the text of its answer.
 * @property {string} version
 * @property {(url: string) => Promise<string>} open
 * @property {() => Promise<string>} controls Reads the page for its links and fields, with their refs.
 * @property {() => Promise<string>} text Reads the page for its text.
 * @property {(text: string) => Promise<string>} wait Returns the page if the answer holds it, and otherwise an empty string,
 *   since an answer that only repeats the text is no reading of the page.
 * @property {(ref: string, text: string) => Promise<string>} fill
 * @property {(ref: string) => Promise<string>} click The tasks always read after a click, so its answer may hold the page.
 * @property {(ref: string, text: string) => Promise<string>} [submit] A click that loads a page with the text, if a plain
 *   one will not do.
 * @property {(ref: string) => Promise<string>} check
 * @property {(url: string) => Promise<string>} readAll Opens a long page, and returns all of its text.
 * @property {(url: string, text: string) => Promise<string>} findRow Opens a table, and returns at least the row with the text.
 * @property {(role: string, name: string) => RegExp} ref What finds a control in an answer, with its ref as group 1.
 */

export {};
