// What both views write to the page. Text goes in as text nodes, never as markup.

/** @typedef {"good" | "bad" | ""} Tone */

/** @typedef {{ tone: Tone, title: string, reason: string }} Verdict */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function typed(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${type.name} #${id}`);
}

/** @param {string} id */
export function byId(id) {
  return typed(id, HTMLElement);
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Sets custom properties, from which the style sheet works out positions.
 * @param {HTMLElement} target
 * @param {Record<string, number>} numbers
 */
export function setNumbers(target, numbers) {
  for (const [name, number] of Object.entries(numbers)) {
    target.style.setProperty(`--${name}`, String(number));
  }
}

/** @param {number} milliseconds */
export function seconds(milliseconds) {
  return `${milliseconds / 1000} s`;
}

/**
 * @param {string} id
 * @param {number | undefined} count Nothing if it is not known yet.
 * @param {Tone} tone
 */
export function showCount(id, count, tone = "") {
  Object.assign(byId(id), { textContent: String(count ?? "–"), className: tone });
}

/**
 * @param {string} view
 * @param {Verdict} verdict
 */
export function showVerdict(view, { tone, title, reason }) {
  const verdict = byId(`${view}-verdict`);
  verdict.className = `verdict ${tone}`;
  verdict.replaceChildren(element("b", "", title), ` ${reason}`);
}

/**
 * Adds a line to the list of events.
 * @param {number} at
 * @param {string} text
 * @param {Tone} tone
 */
export function log(at, text, tone = "") {
  const time = element("time", "", `${(at / 1000).toFixed(2)} s `);
  time.setAttribute("datetime", `${at / 1000}s`);
  byId("log").append(element("li", tone, time, element("span", "", text)));
}
