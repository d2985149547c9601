// Building elements and wording figures. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function el(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

const drawnFrom = new WeakMap();

// Redraws only if `value` differs from last time, so that selections and focus survive. True if it did.
export function draw(element, value, children) {
  const signature = JSON.stringify(value);
  if (drawnFrom.get(element) === signature) return false;
  drawnFrom.set(element, signature);
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  element.replaceChildren(...children().filter(Boolean));
  if (focused) [...element.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus();
  return true;
}

export const percent = (part, whole) => `${whole > 0 ? (100 * part) / whole : 0}%`;
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
export const number = (n) => NUMBER.format(n);
export const rough = (n) => number(Math.abs(n) < 100 ? Math.round(n * 100) / 100 : Math.round(n));
export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const now = () => Date.now() / 1000;

const TIME = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});
export const time = (seconds) => TIME.format(seconds * 1000);
export const seconds = (stamp) => Date.parse(stamp) / 1000;

export function span(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (minutes < 1) return "<1 min";
  if (hours < 1) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

export const note = (...children) => el("p", "note", ...children);
export const problem = (text) => text && el("p", "problem", text);
export const empty = (text) => el("p", "empty", text);
export const tag = (word) => word && el("b", `reason ${word.toLowerCase()}`, word);
export const between = (items, separator = ", ") => items.flatMap((item, at) => (at ? [separator, item] : [item]));
export const bar = (name, part, whole) => styled(el("i", name), { width: percent(part, whole) });

// `body` is what its owner draws into. A section with nothing in that is hidden.
export function section(title, ...controls) {
  const body = el("div", "body"), id = title.toLowerCase().replaceAll(" ", "-");
  return Object.assign(el("section", "", el("div", "head", el("h2", "", title), ...controls), body), { body, id });
}

// A term with nothing to say is left out.
export const facts = (entries) => el("dl", "", Object.entries(entries)
  .filter(([, value]) => (value || value === 0) && value.length !== 0)
  .map(([term, value]) => el("div", "", el("dt", "", term), el("dd", "", value))));

// Each column is a heading, a class and what a row shows there. On a phone a row becomes a card.
export const table = (rows, ...columns) => el("table", "",
  el("thead", "", el("tr", "", columns.map(([heading, kind]) => el("th", kind, heading)))),
  el("tbody", "", rows.map((row) => el("tr", "", columns.map(([heading, kind, show]) => {
    const cell = el("td", kind, show(row));
    cell.dataset.label = heading;
    return cell;
  })))));
