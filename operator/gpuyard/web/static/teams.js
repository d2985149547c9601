// Each team's use against its quota and its budget, as a card.

import { link, option, paged } from "./address.js";
import { chart, GPU_LAYERS, gapsNote, gpusAt, hours, rangeChooser, SILENT } from "./chart.js";
import { bar, count, draw, el, note, now, number, percent, problem, rough, section, styled, sum, time } from "./dom.js";
import { badge, tinted } from "./palette.js";

export function teamCards() {
  const remark = note(), range = rangeChooser(), view = section("Teams", remark, range);
  let teams = [], usage;
  function redraw() {
    const names = teams.map((team) => team.name), frame = (name) =>
      Object.assign(tinted(el("article", "", el("div"), el("div")), name), { team: name });
    draw(view.body, [names, option("teams")], () => paged("teams", 24, { rows: names, total: names.length },
      "There is no VirtualCluster yet.", (shown) => el("div", "cards", shown.map(frame))));
    for (const article of view.body.querySelectorAll("article")) {
      const team = teams[names.indexOf(article.team)], [present, past] = article.children;
      const quota = sum(team.quotas, "promised"), own = usage && Object.hasOwn(usage.teams, team.name);
      draw(present, [team, team.budget && spent(team.budget)], () => card(team));
      if (past.contains(document.activeElement)) continue;
      draw(past, [usage?.since, usage?.until, quota], () => [own && chart(usage, usage.teams[team.name], {
        label: `GPUs of ${team.name} over time`, layers: GPU_LAYERS, quota, small: true,
        summary: `peak ${number(usage.peaks[team.name])}`, reading: gpusAt,
      })]);
    }
  }
  return Object.assign(view, {
    show(latest) { teams = latest; redraw(); },
    showHistory(latest) {
      [usage, range.value, remark.textContent] = [latest, hours(), latest ? gapsNote(latest) : SILENT];
      redraw();
    },
  });
}

export const jobCounts = ({ running, waiting, suspended }) =>
  `${number(running)} running, ${number(waiting)} waiting${suspended ? `, ${number(suspended)} suspended` : ""}`;

export const card = (team) => [el("h3", "", badge(team.name), el("span", "note", jobCounts(team))), ...standing(team),
  team.department && note("Part of ", link("team", team.department))];

export const standing = (team) => [
  ...team.quotas.map(quotaMeter),
  team.budget && budgetMeter(team.budget),
  team.teams.length > 0 && note(`A department of ${count(team.teams.length, "team")}, whose figures these include`),
  team.idle_gpus > 0 && note(`${count(team.idle_gpus, "GPU")} held by idle jobs`),
  ...team.problems.map(problem),
];

const spentBy = (budget) => budget.spent + (budget.rate * Math.max(now() - budget.at, 0)) / 3600;
export const spent = (budget) => rough(spentBy(budget));

export const budgetMeter = (budget) => el("div", "allowance budget",
  el("p", "", el("span", "note", `budget for the ${budget.period.toLowerCase()}`),
    el("span", "", el("b", "", spent(budget)), ` of ${number(budget.amount)} spent`)),
  el("div", "meter", bar("quota", Math.min(spentBy(budget), budget.amount), budget.amount)),
  budget.until && el("small", "", `until ${time(budget.until)}`));

function quotaMeter({ flavor, promised, in_quota: own, borrowed, set_aside: reserved }) {
  const scale = Math.max(promised, own + reserved + borrowed);
  return el("div", "allowance",
    el("p", "", el("span", "note", flavor, reserved > 0 && `, ${number(reserved)} reserved and idle`),
      el("span", "", el("b", "", number(own)), ` of ${number(promised)}`, borrowed > 0 && ` + ${number(borrowed)} borrowed`)),
    el("div", "meter", bar("quota", own, scale), bar("aside", reserved, scale), bar("borrowed", borrowed, scale),
      styled(el("u"), { left: percent(promised, scale) })));
}
