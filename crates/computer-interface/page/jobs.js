/** The jobs, and the output of one job. The page follows the newest job until the person picks another. */
import { byId, fillRow, markCurrent, newRow, setText } from "./dom.js";
import { on, send } from "./connection.js";

/** @typedef {{ id: string, label: string, state: string, exit_code: number | null, started_at: number, finished_at: number | null }} Job */

const list = byId("job-list");
const output = byId("output");
const KEPT_CHARACTERS = 200_000;
// eslint-disable-next-line no-control-regex
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;
/** @type {Map<string, HTMLElement>} */
const rows = new Map();
let followed = "";
let isPicked = false;
let raw = "";

/** @param {string} id */
function follow(id) {
  followed = id;
  raw = "";
  setText(output, "");
  markCurrent(list, rows.get(id));
  send({ type: "follow", job: id });
  byId("follow-newest").hidden = !isPicked;
}

const hasSelection = () => getSelection()?.isCollapsed === false && output.contains(getSelection()?.anchorNode ?? null);

/**
 * Changes only the end of the output that differs, which leaves a selection in the rest as it is.
 * @param {string} text
 */
function showOutput(text) {
  const shown = output.firstChild;
  if (!(shown instanceof Text)) return setText(output, text);
  let same = 0;
  for (const old = shown.data; same < old.length && old[same] === text[same]; ) same++;
  shown.replaceData(same, shown.length - same, text.slice(same));
}

/** @param {Job} job */
function ending({ state, exit_code, started_at, finished_at }) {
  const seconds = ((finished_at ?? 0) - started_at) / 1000;
  if (state === "exited") return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
  return state === "failed" && exit_code !== null ? `exit ${exit_code}` : state.replace("_", " ");
}

on("jobs", (/** @type {{ jobs: Job[] }} */ { jobs }) => {
  for (const [id, row] of rows) if (!jobs.some((job) => job.id === id)) (row.remove(), rows.delete(id));
  for (const job of jobs.toReversed()) {
    const row = rows.get(job.id) ?? list.insertBefore(newRow(() => ((isPicked = true), follow(job.id))), list.firstChild);
    const mark = { running: "●", exited: "✓" }[job.state] ?? "✗";
    rows.set(job.id, fillRow(row, { mark, markLabel: job.state, name: job.label, aside: ending(job), hasFailed: mark === "✗" }));
  }
  const running = jobs.filter((job) => job.state === "running").length;
  setText(byId("counts"), `${running} running · ${jobs.length - running} done`);
  list.dataset.newest = jobs[0]?.id;
  isPicked &&= rows.has(followed);
  if (jobs[0] && jobs[0].id !== followed && !isPicked && !hasSelection()) follow(jobs[0].id);
});
on("hello", () => followed && follow(followed));
on("show", ({ job }) => ((isPicked = job !== list.dataset.newest), follow(job)));
byId("follow-newest").addEventListener("click", () => ((isPicked = false), follow(list.dataset.newest ?? "")));

on("output", ({ job, text, is_first, has_gap }) => {
  if (job !== followed) return;
  raw = ((is_first ? "" : raw) + (has_gap ? "\n[… some output is left out …]\n" : "") + text).slice(-KEPT_CHARACTERS * (hasSelection() ? 10 : 1));
  const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 24;
  // A progress bar draws over its own line.
  const lines = raw.replace(ESCAPES, "").split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "");
  showOutput(lines.join("\n"));
  if (isAtEnd && !hasSelection()) output.scrollTop = output.scrollHeight;
});
