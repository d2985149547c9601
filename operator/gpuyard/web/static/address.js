// Every view has an address, such as #/team/vision?hours=168. Controls change it, and pages read it.

import { el, empty, note, number } from "./dom.js";

export function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [kind, ...name] = path.split("/");
  // This decodes what it can of a damaged address, and never throws.
  const decoded = new URLSearchParams(`n=${name.join("/").replace(/[+&]/g, encodeURIComponent)}`).get("n");
  return { path, kind, name: decoded, options: new URLSearchParams(query) };
}

export const option = (name, otherwise = "") => here().options.get(name) ?? otherwise;
export const address = (kind, name) => `#/${kind}/${encodeURIComponent(name).replaceAll("%2F", "/")}`;
export const anchor = (href, ...children) => Object.assign(el("a", "", ...children), { href });
export const link = (kind, name) => name && anchor(address(kind, name), name);
export const api = (kind, parameters) => `api/${kind}?${new URLSearchParams(parameters)}`;

// This page's address with other options. An empty one is left out.
export function withOptions(changes) {
  const { path, options } = here();
  for (const [name, value] of Object.entries(changes)) value ? options.set(name, value) : options.delete(name);
  return `#/${path}${options.size ? `?${options}` : ""}`;
}

export function chooser(name, label, ...resets) {
  const select = Object.assign(el("select"), { id: name, ariaLabel: label });
  select.onchange = () => {
    location.hash = withOptions({ [name]: select.value, ...Object.fromEntries(resets.map((one) => [one, ""])) });
  };
  return select;
}

// One page of a long list, whose number is the option `name`. `total` may be more than the rows that were sent.
export function paged(name, size, { rows, total }, nothing, show) {
  if (!rows.length) return [nothing && empty(nothing)];
  const last = Math.ceil(rows.length / size), page = Math.min(Math.max(parseInt(option(name), 10) || 1, 1), last);
  const first = (page - 1) * size, shown = rows.slice(first, first + size);
  const turn = (to, words) => to >= 1 && to <= last && anchor(withOptions({ [name]: to > 1 && to }), words);
  const cut = total > rows.length ? `; the first ${number(rows.length)} are listed` : "";
  return [show(shown), (last > 1 || cut) && el("div", "pages",
    note(`${number(first + 1)}–${number(first + shown.length)} of ${number(total)}${cut}`),
    turn(page - 1, "Previous"), turn(page + 1, "Next"))];
}
