/** The calls that a server is answering, so that stopping can end their waits and await their writes. */
export class Calls {
  readonly #running = new Map<AbortController, Promise<unknown>>();
  #stopping = false;

  get stopping(): boolean {
    return this.#stopping;
  }

  /** The work must not reject. */
  run(work: (controller: AbortController) => Promise<void>): void {
    const controller = new AbortController();
    if (this.#stopping) controller.abort();
    this.#running.set(
      controller,
      work(controller).finally(() => this.#running.delete(controller)),
    );
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    for (const controller of this.#running.keys()) controller.abort();
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }
}
