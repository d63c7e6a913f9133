/** The tasks. Each does the timed work, and returns a check that is run once the clock has stopped. */
import assert from "node:assert/strict";

import { CHORES, FIELDS, ROWS } from "./pages.js";

/** @typedef {import("./tool.js").Tool} Tool */
/** @typedef {(tool: Tool, site: import("./site.js").Site) => Promise<() => void>} Task */

/**
 * Returns an answer that holds what is wanted, in as few calls as it can: the last answer if that does, and a wait only
 * when a read came too early.
 * @param {Tool} tool
 * @param {string} answer The last answer.
 * @param {string} text What the page shows once it is ready.
 * @param {string} [role] Given if the text is the name of a control, whose ref is wanted.
 */
async function see(tool, answer, text, role) {
  const holds = () => (role ? tool.ref(role, text).test(answer) : answer.includes(text));
  const read = role ? tool.controls : tool.text;
  for (let step = 0; !holds(); step++) {
    // A wait can end too soon, as when the text is still in the field that it was typed in, so there are a few tries.
    assert.ok(step < 9, `never saw ${text} in:\n${answer.slice(0, 2000)}`);
    answer = await (step % 2 === 0 ? read() : tool.wait(text));
  }
  return answer;
}

/**
 * @param {Tool} tool
 * @param {string} role
 * @param {string} name
 * @param {string[]} answers The newest comes first.
 */
function ref(tool, role, name, ...answers) {
  const found = tool.ref(role, name).exec(answers.join("\n"));
  assert.ok(found, `no ${role} ${name} in:\n${answers[0].slice(0, 2000)}`);
  return found[1];
}

/**
 * Every tool lays a row out in its own way, so this asks only that each cell is there, whole and in order.
 * @param {string} text
 * @param {string[][]} rows
 */
function assertRows(text, rows) {
  let from = 0;
  for (const row of rows) {
    for (const cell of row) {
      let at = text.indexOf(cell, from);
      while (at >= 0 && /\w/.test(text.charAt(at - 1) + text.charAt(at + cell.length))) at = text.indexOf(cell, at + 1);
      assert.ok(at >= 0, `did not see ${cell} of row ${row[0]}`);
      from = at + cell.length;
    }
  }
}

/** @type {Task} */
async function form(tool, site) {
  const page = await see(tool, await tool.open(`${site.url}/form`), "Submit", "button");
  for (const [name, value] of Object.entries(FIELDS)) await tool.fill(ref(tool, "textbox", name, page), value);
  const [button, confirmed] = [ref(tool, "button", "Submit", page), "Your confirmation code"];
  const result = await see(tool, await (tool.submit?.(button, confirmed) ?? tool.click(button)), confirmed);
  return () => {
    assert.deepEqual(site.submitted, [FIELDS]);
    assert.ok(result.includes(site.code), result);
  };
}

/** @type {Task} */
async function table(tool, site) {
  const text = await tool.readAll(`${site.url}/table`);
  return () => assertRows(text, ROWS);
}

/** @type {Task} */
async function find(tool, site) {
  const row = ROWS[4986];
  const text = await tool.findRow(`${site.url}/table`, row[1]);
  return () => assertRows(text, [row]);
}

/** @type {Task} */
async function app(tool, site) {
  const title = "Buy milk";
  const list = await see(tool, await tool.open(`${site.url}/app`), CHORES[0], "checkbox");
  await tool.fill(ref(tool, "textbox", "New chore", list), title);
  const added = await see(tool, await tool.click(ref(tool, "button", "Add", list)), title, "checkbox");
  await tool.check(ref(tool, "checkbox", title, added));
  const result = await see(tool, await tool.click(ref(tool, "link", "Summary", added, list)), "Finished");
  return () => {
    const saved = site.chores.map((chore) => [chore.title, chore.done]);
    assert.deepEqual(saved, [...CHORES.map((chore) => [chore, false]), [title, true]]);
    assert.ok(result.includes(`Finished 1 of ${CHORES.length + 1}: ${title}`), result);
  };
}

/** A goal is the most that ours may take of the best peer's bytes. */
export const TASKS = {
  form: { run: form, rounds: 7, goal: 0.5 },
  table: { run: table, rounds: 3, goal: 0.5 },
  find: { run: find, rounds: 3, goal: 0.1 },
  app: { run: app, rounds: 7, goal: 0.5 },
};
