/** What must be undone at the end, last first. Some browsers outlive their parent, so a signal must undo it too. */
export class Cleanups {
  /** @type {(() => unknown)[]} */
  #pending = [];
  /** @type {Promise<void> | undefined} */
  #running;

  constructor() {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => this.run().then(() => process.exit(1)));
  }

  /** @param {() => unknown} cleanup */
  defer(cleanup) {
    this.#pending.push(cleanup);
  }

  run() {
    return (this.#running ??= this.#drain());
  }

  async #drain() {
    while (this.#pending.length > 0) {
      try {
        await this.#pending.pop()?.();
      } catch (error) {
        console.error(error);
        process.exitCode = 1;
      }
    }
  }
}
