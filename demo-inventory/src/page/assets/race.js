// The race: two buyers on a timeline. All that it says follows from the events.

import { byId, log, seconds, showCount, showVerdict } from "./dom.js";
import { drawAxis, drawMarks } from "./timeline.js";

/** @import { Tone, Verdict } from "./dom.js" */
/** @import { Entry, Plan, View } from "./events.js" */
/** @import { Mark } from "./timeline.js" */

/** The room after the last event, as a share of the time before it. */
const MARGIN = 1.2;

class Buyer {
  /** @type {Mark[]} */
  marks = [];
  /** @type {Mark | undefined} Where it stands with the lock. */
  lock;
  /** @type {Mark | undefined} */
  pause;
  /** What its latest attempt holds and has read. */
  token = 0;
  stock = 0;

  /**
   * Ends the bar that shows its lock, and starts the next if there is one.
   * @param {number} at
   * @param {"waiting" | "held" | "lapsed"} [look]
   * @param {string} label
   */
  turn(at, look, label = "") {
    if (this.lock) this.lock.to = at;
    this.lock = look && { look, label, from: at };
    if (this.lock) this.marks.push(this.lock);
  }

  /**
   * @param {number} at
   * @param {string} look
   * @param {string} label
   */
  step(at, look, label) {
    this.marks.push({ look: `step ${look}`, label, from: at, to: at });
  }
}

/** @implements {View} */
export class Race {
  static action = "Run the race";
  static invitation =
    "Buyer A reads the stock and freezes. Buyer B wants the same item, and is still at work when A wakes.";

  #a = new Buyer();
  #b = new Buyer();
  /** @type {Mark[]} */
  #books = [];
  #sold = 0;
  /** @type {{ who: string, token: number, successor: number } | undefined} */
  #rejection;
  #plan;

  /** @param {Plan} plan */
  constructor(plan) {
    this.#plan = plan;
    showCount("race-first", undefined);
    showCount("race-sold", undefined);
  }

  /** @param {Entry} entry */
  take(entry) {
    if ("who" in entry) this.#follow(entry);
    else if (entry.kind === "books") this.#count(entry);
    else if (entry.kind === "done") showVerdict("race", this.#verdict());
  }

  /** @param {number} now */
  draw(now) {
    const span = MARGIN * Math.max(now, this.#plan.pause_ms + 1200);
    drawAxis(byId("race-axis"), span);
    drawMarks(byId("lane-A"), this.#a.marks, now);
    drawMarks(byId("lane-B"), this.#b.marks, now);
    drawMarks(byId("lane-store"), this.#books, span);
  }

  /** @param {Extract<Entry, { who: string }>} entry */
  #follow(entry) {
    const { at, who } = entry;
    const [buyer, rival, other] = who === "A" ? [this.#a, this.#b, "B"] : [this.#b, this.#a, "A"];
    switch (entry.kind) {
      case "asked":
        buyer.turn(at, "waiting", "waits for the lock");
        return log(at, `${who} orders the item and asks for its lock.`);
      case "read":
        if (rival.lock?.look === "held" && rival.pause && rival.pause.to === undefined) {
          rival.turn(at, "lapsed", "lease ran out");
          log(at, `${other} has not renewed its lease, so the lock passes on.`);
        }
        Object.assign(buyer, { token: entry.token, stock: entry.stock });
        buyer.turn(at, "held", `token ${entry.token}`);
        buyer.step(at, "read", `reads ${entry.stock}`);
        return log(at, `${who} gets token ${entry.token} and reads a stock of ${entry.stock}.`);
      case "frozen":
        buyer.pause = {
          look: "frozen",
          label: `frozen for ${seconds(this.#plan.pause_ms)}`,
          from: at,
        };
        buyer.marks.push(buyer.pause);
        return log(at, `${who} freezes, and stops renewing its lease.`);
      case "thawed":
        if (buyer.pause) buyer.pause.to = at;
        return log(at, `${who} wakes and goes on to write.`);
      case "rejected":
        this.#rejection ??= { who, token: entry.token, successor: rival.token };
        buyer.turn(at, "waiting", "waits");
        buyer.step(at, "rejected good", "write rejected");
        return log(
          at,
          `The store rejects ${who}’s write: token ${entry.token} is stale. ${who} starts again.`,
          "good",
        );
      case "sold": {
        const stale = buyer.token < rival.token && buyer.stock === rival.stock;
        const how = stale ? `the stale token ${buyer.token}` : `token ${buyer.token}`;
        buyer.turn(at);
        buyer.step(at, stale ? "write bad" : "write", stale ? "stale write lands" : "write lands");
        return log(
          at,
          `${who} writes a stock of ${buyer.stock - 1} with ${how}, and has bought the item.`,
          stale ? "bad" : "",
        );
      }
      case "refused":
        buyer.turn(at);
        buyer.step(at, "refused", "sold out");
        return log(at, `${who} is told that the item is sold out.`);
    }
  }

  /** @param {{ at: number, stock: number, sold: number }} books */
  #count({ at, stock, sold }) {
    const [label, last] = [`stock ${stock}\nsold ${sold}`, this.#books.at(-1)];
    if (last?.label === label) return;
    /** @type {Tone} */
    const tone = sold > 1 ? "bad" : "";
    if (last) last.to = at;
    else showCount("race-first", stock);
    this.#books.push({ look: `books ${tone}`, label, from: at });
    this.#sold = sold;
    showCount("race-sold", sold, tone);
    log(at, `The store shows ${stock} in stock and ${sold} sold.`, tone);
  }

  /** @returns {Verdict} */
  #verdict() {
    const { guard, lease_ms, pause_ms } = this.#plan;
    if (this.#sold > 1) {
      const reason =
        guard === "write-only"
          ? `B had read but not yet written, so A’s token ${this.#a.token} was still the highest that the store had seen, and both writes passed.`
          : "A’s lease ran out while it was frozen, both buyers read a stock of 1, and nothing stopped A’s late write.";
      return { tone: "bad", title: "Oversold.", reason };
    }
    if (this.#rejection) {
      const { who, token, successor } = this.#rejection;
      const reason = `Token ${successor} had claimed the item before reading it, so the store rejected ${who}’s late write with token ${token}.`;
      return { tone: "good", title: "Sold once.", reason };
    }
    const advice =
      pause_ms <= lease_ms ? "make the pause longer than the lease" : "try a longer pause";
    const reason = `A woke and wrote before B could read, so no guard was needed: ${advice}.`;
    return { tone: "", title: "Nothing went wrong.", reason };
  }
}
