// Each team's use against its quota: now, and over time from the ledger.

import { byId, count, draw, el, now, number, percent, styled, time } from "./dom.js";
import { badge, tinted } from "./palette.js";

const [WIDTH, HEIGHT] = [300, 44];
let teams = [], history = null;

export function showTeams(latest = teams) {
  teams = latest;
  const cards = byId("team-cards");
  draw(cards, teams.map((team) => team.name), () => teams.length
    ? teams.map((team) => tinted(el("article", "", el("div"), el("div", "history")), team.name))
    : [el("p", "empty", "There is no VirtualCluster yet.")]);
  teams.forEach((team, at) => {
    const [present, past] = cards.children[at].children;
    const quota = team.quotas.reduce((sum, q) => sum + q.promised, 0);
    draw(present, team, () => card(team));
    draw(past, [history?.from, history?.to, quota], () => history ? chart(history.teams.get(team.name) ?? [], quota) : []);
  });
}

// `usage` is null if the ledger did not answer.
export function showHistory(usage, hours) {
  const seconds = (stamp) => Date.parse(stamp) / 1000;
  const to = seconds(usage?.until) || now();
  history = usage && {
    teams: new Map(Object.entries(usage.teams)),
    from: Math.min(seconds(usage.since) || to - hours * 3600, to - 1),
    to,
    gaps: (usage.gaps ?? []).map((gap) => [seconds(gap.since), seconds(gap.until)]),
  };
  const gaps = history?.gaps.length ? `Grey marks ${count(history.gaps.length, "gap")} in the ledger.` : "";
  byId("history-note").textContent = usage ? gaps : "No history: the ledger does not answer.";
  showTeams();
}

function card(team) {
  return [
    el("h3", "", badge(team.name), el("span", "note", `${number(team.running)} running, ${number(team.waiting)} waiting`)),
    ...team.quotas.map(meter),
    ...remarks(team).map((remark) => el("p", "note", remark)),
    ...team.problems.map((problem) => el("p", "problem", problem)),
  ];
}

function remarks({ department, teams: below, budget, idle_gpus: idle }) {
  return [
    below.length && `A department of ${count(below.length, "team")}, whose figures these include`,
    department && `Part of ${department}`,
    budget && `${number(Math.round(budget.spent))} of a budget of ${number(budget.amount)} spent by ${time(budget.at)}`,
    idle && `${count(idle, "GPU")} held by idle jobs`,
  ].filter(Boolean);
}

function meter({ flavor, promised, in_quota: own, borrowed, set_aside: reserved }) {
  const scale = Math.max(promised, own + reserved + borrowed);
  return el("div", "allowance",
    el("p", "", el("span", "note", flavor, reserved ? `, ${number(reserved)} reserved and idle` : ""),
      el("span", "", el("b", "", number(own)), ` of ${number(promised)}`, borrowed ? ` + ${number(borrowed)} borrowed` : "")),
    el("div", "meter",
      styled(el("i", "quota"), { width: percent(own, scale) }),
      styled(el("i", "aside"), { width: percent(reserved, scale) }),
      styled(el("i", "borrowed"), { width: percent(borrowed, scale) }),
      styled(el("u"), { left: percent(promised, scale) })));
}

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// Each point is the mean of the step that ends at its time.
function chart(points, quota) {
  const { from, to, gaps } = history;
  const peak = points.reduce((most, [, own, borrowed]) => Math.max(most, own + borrowed), 0);
  const x = (at) => (WIDTH * Math.max(at - from, 0)) / (to - from);
  const y = (gpus) => HEIGHT - ((HEIGHT - 2) * gpus) / Math.max(peak, quota, 1);
  const area = (name, value) => svg("path", {
    class: name,
    d: `M0 ${HEIGHT}${points.map((point) => `V${y(value(point))}H${x(point[0])}`).join("")}V${HEIGHT}Z`,
  });
  const summary = `peak ${number(peak)}`;
  const picture = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `GPUs over time, ${summary}`,
  });
  picture.append(area("total", (point) => point[1] + point[2]), area("own", (point) => point[1]),
    ...gaps.map(([start, end]) => svg("rect", { class: "gap", x: x(start), width: x(end) - x(start) + 0.5, height: HEIGHT })),
    svg("path", { class: "promise", d: `M0 ${y(quota)}H${WIDTH}` }));
  const [when, reading] = [el("span", "", time(from)), el("span", "", summary)];
  picture.onpointermove = (event) => {
    const box = picture.getBoundingClientRect();
    const at = from + ((to - from) * (event.clientX - box.left)) / box.width;
    const [, own, borrowed] = points.find((point) => point[0] >= at) ?? [0, 0, 0];
    [when.textContent, reading.textContent] = [time(at), `${number(own)} + ${number(borrowed)} borrowed`];
  };
  picture.onpointerleave = () => { [when.textContent, reading.textContent] = [time(from), summary]; };
  return [picture, el("p", "note", when, reading)];
}
