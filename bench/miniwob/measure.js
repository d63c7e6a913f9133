/** Takes one page through its reference solution, and finds the first target that a tool has no ref for. */

/**
 * @typedef {object} Reader What the measure asks of a tool. Each file in `tools/` starts one.
 * @property {string} version
 * @property {(url: string) => Promise<unknown>} open
 * @property {(expression: string) => Promise<string>} evaluate Returns an answer that holds the expression's awaited value.
 * @property {() => Promise<string>} snapshot The tool's fullest ordinary reading of the page.
 * @property {(snapshot: string) => string[]} refs
 * @property {(refs: string[]) => Promise<string>} identify Passes the element behind one or more of the refs to the page's
 *   `reference.identify`, and returns an answer that holds the last call's value.
 * @property {boolean} keepsRefs Whether a ref names the same element in every snapshot of a page.
 */

/**
 * @typedef {object} Outcome
 * @property {string} [missed] The first target that had no ref.
 * @property {string} [failure] Why the solution earned no reward.
 */

/** @param {string} text */
function trace(text) {
  if (process.env.BENCH_TRACE) console.error(text);
}

/**
 * Each tool wraps and quotes a value in its own way, so the page encodes its replies and puts a mark around them.
 * @param {string} answer
 */
function replyIn(answer) {
  const encoded = /reply<([^>]*)>/.exec(answer)?.[1];
  if (encoded === undefined) throw new Error(`The page did not reply: ${answer.slice(0, 2000)}`);
  return JSON.parse(decodeURIComponent(encoded));
}

/**
 * Takes a snapshot, and returns a target of the coming step that none of its refs stands for, if there is one.
 * @param {Reader} reader
 * @returns {Promise<string | undefined>}
 */
async function missedTarget(reader) {
  const snapshot = await reader.snapshot();
  trace(snapshot);
  const refs = JSON.stringify(reader.refs(snapshot));
  let { missed, unknown } = replyIn(await reader.evaluate(`reference.offer(${refs}, ${reader.keepsRefs})`));
  while (missed && unknown.length > 0) ({ missed, unknown } = replyIn(await reader.identify(unknown)));
  return missed;
}

/**
 * @param {Reader} reader
 * @param {string} url
 * @returns {Promise<Outcome>}
 */
export async function measure(reader, url) {
  trace(`=== ${url}`);
  await reader.open(url);
  let missed;
  for (;;) {
    const { step, failure } = replyIn(await reader.evaluate("reference.advance()"));
    if (!step) return { missed, failure };
    trace(`--- ${step}`);
    missed ??= await missedTarget(reader);
  }
}
