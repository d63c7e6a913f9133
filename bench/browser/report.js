/** Prints a task's figures. */
import { judge, line, median } from "../support/figures.js";

/** @typedef {{ ms: number, bytes: number }} Sample */

export const OURS = "tieline";
export const FLOOR = "devtools";
/** The time is good enough if it meets either of these goals. */
const PEER_GOAL = 0.5;
const FLOOR_GOAL = 1.2;

/**
 * @param {string} task
 * @param {number} goal
 * @param {Map<string, Sample[]>} samples By the tool's name.
 */
export function report(task, goal, samples) {
  const medians = [...samples].map(([name, own]) => ({
    name,
    time: median(own.map(({ ms }) => ms)),
    bytes: median(own.map(({ bytes }) => bytes)),
  }));
  for (const { name, time, bytes } of medians) line(`${task}: ${name}, p50`, time.toFixed(0), "ms", `${`${bytes}`.padStart(9)} bytes`);

  const ours = medians.find(({ name }) => name === OURS);
  const peers = medians.filter(({ name }) => name !== OURS && name !== FLOOR);
  const floor = medians.find(({ name }) => name === FLOOR);
  if (ours && floor) judge(`${task}: time over the floor's`, ours.time / floor.time, FLOOR_GOAL);
  if (!ours || peers.length === 0) return;
  for (const measure of /** @type {const} */ (["time", "bytes"])) {
    const [best] = peers.toSorted((a, b) => a[measure] - b[measure]);
    judge(`${task}: ${measure} as a share of the best peer's, ${best.name}`, ours[measure] / best[measure], measure === "time" ? PEER_GOAL : goal);
  }
}
