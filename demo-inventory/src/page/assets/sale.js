// The flash sale: live counts, and a chart of stock and sales.

import { byId, log, setNumbers, showCount, showVerdict, typed } from "./dom.js";
import { drawAxis, drawMarks } from "./timeline.js";

/** @import { Verdict } from "./dom.js" */
/** @import { Entry, Plan, View } from "./events.js" */
/** @import { Mark } from "./timeline.js" */

/** The chart starts out this wide, in milliseconds, and grows if the sale takes longer. */
const SPAN = 9000;

/** @implements {View} */
export class Sale {
  static action = "Run the sale";
  static invitation =
    "Buyers arrive at three instances of the service. While stock lasts, the lock’s holder freezes up to twice.";

  /** @type {{ at: number, stock: number, sold: number }[]} */
  #books = [];
  /** @type {Mark[]} */
  #freezes = [];
  #stale = 0;
  #guard;
  #first;

  /** @param {Plan} plan */
  constructor(plan) {
    this.#guard = plan.guard;
    this.#first = plan.stock ?? 0;
    for (const count of ["stock", "sold", "refused", "stale"])
      showCount(`sale-${count}`, undefined);
  }

  /** @param {Entry} entry */
  take(entry) {
    const { at } = entry;
    switch (entry.kind) {
      case "books":
        return this.#count(entry);
      case "tally":
        if (entry.stale > this.#stale) {
          log(at, `The store rejects a stale write (${entry.stale} so far).`, "good");
        }
        this.#stale = entry.stale;
        showCount("sale-refused", entry.refused);
        return showCount("sale-stale", entry.stale, entry.stale > 0 ? "good" : "");
      case "frozen":
        this.#freezes.push({ look: "frozen", label: `${entry.who} frozen`, from: at });
        return log(at, `Instance ${entry.who} reads the stock and freezes, holding the lock.`);
      case "thawed":
        Object.assign(this.#freezes.at(-1) ?? {}, { to: at });
        return log(at, `Instance ${entry.who} wakes and goes on to write.`);
      case "done":
        log(at, "Every buyer has an answer.");
        return showVerdict("sale", this.#verdict());
    }
  }

  /** @param {number} now */
  draw(now) {
    const span = Math.max(now, SPAN);
    const ceiling = 1.2 * Math.max(1, this.#first, this.#books.at(-1)?.sold ?? 0);
    const limit = { look: "limit", label: `${this.#first} to sell`, from: 0, to: span };
    drawAxis(byId("sale-axis"), span);
    setNumbers(byId("sale-marks"), { first: this.#first, ceiling });
    drawMarks(byId("sale-marks"), this.#books.length > 0 ? [...this.#freezes, limit] : [], now);
    typed("sale-lines", SVGSVGElement).setAttribute("viewBox", `0 0 ${span} ${ceiling}`);
    for (const line of /** @type {const} */ (["stock", "sold"])) {
      const points = this.#books.map((books) => `${books.at},${ceiling - books[line]}`);
      typed(`${line}-line`, SVGPolylineElement).setAttribute("points", points.join(" "));
    }
  }

  /** @param {{ at: number, stock: number, sold: number }} books */
  #count(books) {
    const [{ at, stock, sold }, last] = [books, this.#books.at(-1)];
    if (!last) {
      log(at, `The sale opens with ${stock} in stock.`);
    } else if (stock + sold > last.stock + last.sold) {
      const revived = stock + sold - last.stock - last.sold;
      log(
        at,
        `The store accepts a stale write, which puts ${revived} sold items back in stock.`,
        "bad",
      );
    } else if (stock === 0 && last.stock > 0) {
      log(at, `The stock reaches 0, with ${sold} sold.`);
    }
    this.#books.push(books);
    showCount("sale-stock", stock);
    showCount("sale-sold", sold, sold > this.#first ? "bad" : "");
  }

  /** @returns {Verdict} */
  #verdict() {
    const { stock = 0, sold = 0 } = this.#books.at(-1) ?? {};
    const tally = `${sold} of ${this.#first} were sold`;
    const cause = "because an instance woke and wrote a stock that it had read before its pause";
    if (sold > this.#first) {
      return { tone: "bad", title: "Oversold.", reason: `${tally}, ${cause}.` };
    }
    if (stock + sold !== this.#first) {
      const reason = `${tally} and yet ${stock} are in stock, ${cause}.`;
      return { tone: "bad", title: "The books are wrong.", reason };
    }
    if (this.#stale === 0) {
      const reason = `${tally}, but no frozen holder was overtaken by a sale, so the guard was not put to the test.`;
      return { tone: "", title: "Nothing went wrong.", reason };
    }
    if (this.#guard === "write-only") {
      const reason = `${tally}, as a successor had always written before the frozen holder woke; the race shows what happens if it has only read.`;
      return { tone: "", title: "Right, this time.", reason };
    }
    const reason = `${tally}: the store rejected every stale write, and its orders were decided again on the true stock.`;
    return { tone: "good", title: "The books balance.", reason };
  }
}
