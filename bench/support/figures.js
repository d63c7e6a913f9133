/** Prints figures in the columns of the Rust benchmarks. */

/**
 * By the nearest rank, as the Rust benchmarks take it.
 * @param {number[]} values
 */
export const median = (values) => values.toSorted((a, b) => a - b)[Math.ceil(values.length / 2) - 1];

/**
 * @param {string} what
 * @param {string} value
 * @param {string} unit
 * @param {string} rest
 */
export const line = (what, value, unit, rest) => console.log(`${what.padEnd(62)} ${value.padStart(9)} ${unit.padEnd(4)} ${rest}`);

/**
 * @param {string} what
 * @param {number} value
 * @param {number} goal
 */
export const judge = (what, value, goal) => line(what, value.toFixed(2), "", `goal ≤ ${goal}: ${value <= goal ? "met" : "MISSED"}`);
