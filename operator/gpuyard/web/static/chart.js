// Figures over time, with axes. The pointer and the arrow keys read out each step.

import { api, chooser, option } from "./address.js";
import { count, draw, el, empty, facts, note, number, rough, seconds, section, sum, time } from "./dom.js";

const [WIDTH, HEIGHT] = [300, 100];
const RANGES = { 1: "Last hour", 24: "Last 24 hours", 168: "Last 7 days", 720: "Last 30 days", 8760: "Last 365 days" };
export const SILENT = "No history: the ledger does not answer.";
export const hours = () => (Object.hasOwn(RANGES, option("hours")) ? option("hours") : "24");

export function rangeChooser() {
  const select = chooser("hours", "History");
  select.append(...Object.entries(RANGES).map(([value, words]) => new Option(words, value)));
  return select;
}

export const gapsNote = ({ gaps }) => (gaps.length ? `Grey marks ${count(gaps.length, "gap")} in the ledger.` : "");

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// The next round figure, whose half is round too.
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(most || 1));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((n) => n * unit >= most);
}

// Each point is the step that ends at its time. `layers` give, by class, a height for each.
export function chart(period, points, { label, layers, quota, summary, reading, small }) {
  const to = seconds(period.until), from = Math.min(seconds(period.since), to - 1);
  const top = ceiling(Math.max(quota ?? 0, ...Object.values(layers).flatMap((height) => points.map(height))));
  const x = (at) => (WIDTH * Math.max(at - from, 0)) / (to - from), y = (value) => HEIGHT * (1 - value / top);
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true });
  const cursor = svg("path", { class: "cursor" });
  picture.append(svg("path", { class: "grid", d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}` }),
    ...Object.entries(layers).map(([name, height]) => svg("path", {
      class: name, d: `M0 ${HEIGHT}${points.map((point) => `V${y(height(point))}H${x(point[0])}`).join("")}V${HEIGHT}Z`,
    })),
    ...period.gaps.map((gap) => [x(seconds(gap.since)), x(seconds(gap.until))])
      .map(([left, right]) => svg("rect", { class: "gap", x: left, width: right - left + 0.5, height: HEIGHT })),
    svg("path", { class: "promise", d: quota ? `M0 ${y(quota)}H${WIDTH}` : "" }), cursor);
  const said = Object.assign(el("p", "note reading", summary), { ariaLive: "polite" });
  const ticks = (name, values) => el("div", `${name} note`, values.map((value) => el("span", "", value)));
  const figure = el("figure", small ? "chart small" : "chart",
    ticks("y", (small ? [top, 0] : [top, top / 2, 0]).map(number)), picture,
    ticks("x", (small ? [from] : [from, (from + to) / 2, to]).map(time)), said);
  Object.assign(figure, { tabIndex: 0, ariaLabel: `${label}, ${summary}. The arrow keys read each step.` });

  let chosen = points.length;
  function choose(at) {
    const point = points[chosen = at];
    said.textContent = point ? `${time(point[0])}: ${reading(point)}` : summary;
    cursor.setAttribute("d", point ? `M${x(point[0])} 0V${HEIGHT}` : "");
  }
  picture.onpointermove = (event) => {
    const box = picture.getBoundingClientRect();
    choose(points.findIndex((point) => x(point[0]) / WIDTH >= (event.clientX - box.left) / box.width));
  };
  picture.onpointerleave = figure.onblur = () => choose(points.length);
  figure.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -12, PageDown: 12, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    choose(Math.min(Math.max(chosen + step, 0), points.length - 1));
    event.preventDefault();
  };
  return figure;
}

export const gpusAt = ([, own, borrowed]) => `${rough(own)} in quota + ${rough(borrowed)} borrowed`;
export const GPU_LAYERS = { total: (point) => point[1] + point[2], own: (point) => point[1] };

// The section with the use and the cost of a team, a department or a person.
export function useOverTime() {
  const range = rangeChooser(), view = section("Use and cost", el("span", "note"), range);
  function feed(whose, quota) {
    const show = (answer) => {
      range.value = hours();
      if (!view.body.contains(document.activeElement)) draw(view.body, [answer, quota], () => history(answer, quota));
    };
    return { url: api("timeline", { hours: hours(), ...whose }), every: 60, optional: true, show };
  }
  return Object.assign(view, { feed });
}

function history(answer, quota) {
  if (!answer) return [empty(SILENT)];
  const { points, rows } = answer, total = (field) => rough(sum(rows, field));
  if (!points.length) return [empty("The ledger has no use in this time.")];
  const peak = points.reduce((most, point) => Math.max(most, point[3]), 0);
  const step = (points.at(-1)[0] - seconds(answer.since)) / points.length / 3600;
  return [
    facts({
      "Peak GPUs": number(peak), "GPU-hours": total("gpu_hours"), "In quota": total("in_quota"), Borrowed: total("borrowed"),
      "Lost to eviction": total("lost_to_eviction"), Idle: total("idle"), "Reserved, unused": total("reserved_idle"),
      Cost: total("cost"),
    }),
    el("div", "charts",
      el("div", "", el("h3", "", "GPUs"), chart(answer, points, {
        label: "GPUs over time", layers: { peak: (point) => point[3], ...GPU_LAYERS }, quota,
        summary: `peak ${number(peak)}`, reading: (point) => `${gpusAt(point)}, peak ${number(point[3])}`,
      })),
      el("div", "", el("h3", "", "Cost an hour"), chart(answer, points, {
        label: "Cost over time", layers: { own: (point) => point[4] / step },
        summary: `${total("cost")} in all`, reading: (point) => `${rough(point[4] / step)} an hour`,
      }))),
    note("Solid is in quota and pale is borrowed, each the mean of a step. The outline is the step's peak. ",
      quota > 0 && "Today's quota is dashed. ", gapsNote(answer)),
  ];
}
