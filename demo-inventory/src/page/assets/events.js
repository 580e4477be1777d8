// Starting an experiment, and reading its events as they arrive.

/** @typedef {"off" | "write-only" | "fenced"} Guard */

/**
 * @typedef {object} Plan
 * @property {Guard} guard
 * @property {number} lease_ms
 * @property {number} pause_ms
 * @property {number} [stock] The flash sale's alone.
 * @property {number} [buyers] The flash sale's alone.
 */

/**
 * One line of the response, as `event.rs` describes it. `at` is in milliseconds.
 * @typedef {{ at: number } & (
 *   | { kind: "asked" | "frozen" | "thawed" | "sold" | "refused", who: string }
 *   | { kind: "read", who: string, token: number, stock: number }
 *   | { kind: "rejected", who: string, token: number }
 *   | { kind: "books", stock: number, sold: number }
 *   | { kind: "tally", refused: number, stale: number }
 *   | { kind: "done" }
 *   | { kind: "failed", detail: string }
 * )} Entry
 */

/**
 * One run of an experiment, on the page.
 * @typedef {object} View
 * @property {(entry: Entry) => void} take Takes in the next event.
 * @property {(now: number) => void} draw Draws the run up to this time.
 */

/** The service wants an API key, or another one. */
export class Unauthorized extends Error {}

/**
 * Runs an experiment. It returns after `done`, and throws if the run ends in any other way.
 * @param {string} name
 * @param {Plan} plan
 * @param {string} key The API key, or nothing.
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Entry>}
 */
export async function* experiment(name, plan, key, signal) {
  const response = await fetch(`experiments/${name}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: JSON.stringify(plan),
    signal,
  });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok || !response.body) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `the service answered ${response.status}`);
  }

  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      signal.throwIfAborted();
      /** @type {Entry} */
      const entry = JSON.parse(line);
      if (entry.kind === "failed") throw new Error(entry.detail);
      yield entry;
      if (entry.kind === "done") return;
    }
  }
  throw new Error("the connection ended early");
}
