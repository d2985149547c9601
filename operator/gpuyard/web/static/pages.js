// The pages that only put sections together. A page has a title, sections, and the feeds that fill them.

import { api, link, option } from "./address.js";
import { hours, useOverTime } from "./chart.js";
import { between, draw, el, empty, facts, note, number, section, sum } from "./dom.js";
import { floorPlan } from "./floor.js";
import { jobList, peopleList, queueList } from "./lists.js";
import { badge, tinted } from "./palette.js";
import { reservationList } from "./reservations.js";
import { budgetMeter, card, jobCounts, spent, standing, teamCards } from "./teams.js";

const NONE = { rows: [] };

export function homePage() {
  const totals = Object.assign(el("p"), { id: "totals" }), teams = teamCards(), floor = floorPlan(), queue = queueList();
  const counts = {}, figure = (n, words) => n !== undefined && el("span", "", el("b", "", number(n)), words);
  const showTotals = (more) => draw(totals, Object.assign(counts, more), () => [
    figure(counts.used, ` of ${number(counts.capacity)} GPUs used`), figure(counts.borrowed, " borrowed"), figure(counts.waiting, " waiting")]);
  function show(overview) {
    teams.show(overview.teams);
    floor.show(overview.flavors);
    const quotas = overview.teams.filter((team) => !team.department).flatMap((team) => team.quotas);
    showTotals({ used: sum(overview.flavors, "used"), capacity: sum(overview.flavors, "capacity"), borrowed: sum(quotas, "borrowed") });
  }
  return {
    sections: [totals, teams, floor, queue],
    feeds: () => [
      { url: "api/overview", show },
      { url: "api/queue", show: (found) => { queue.show(found); showTotals({ waiting: found.waiting }); } },
      { url: api("usage", { hours: hours() }), every: 60, optional: true, show: teams.showHistory },
    ],
  };
}

export function queuePage() {
  const queue = queueList();
  return { title: "Queue", sections: [queue], feeds: () => [{ url: "api/queue", show: queue.show }] };
}

export function peoplePage() {
  const people = peopleList("People", "No unfinished job names its user.");
  return { title: "People", sections: [people], feeds: () => [{ url: "api/people", show: people.show }] };
}

// Which history it needs is known only from the team, so it calls `again` when that changes.
export function teamPage(name, again) {
  const about = section("Team"), below = section("Its teams"), use = useOverTime();
  const people = peopleList("People"), jobs = jobList("Jobs"), booked = reservationList("Reservations");
  let history = null;
  function show(team) {
    const budgets = team && [team, ...team.children].map(({ budget }) => budget && spent(budget));
    draw(about.body, team && [{ ...team, jobs: null, people: null }, budgets], () => (team ? [
      facts({ "Part of": between(team.above.map(badge), " › "), Jobs: jobCounts(team) }), el("div", "cards", standing(team)),
    ] : [empty("There is no such VirtualCluster now.")]));
    draw(below.body, [team?.children, budgets], () => [team?.children.length &&
      el("div", "cards", team.children.map((one) => tinted(el("article", "", el("div", "", card(one))), one.name)))]);
    people.show(team?.people ?? NONE);
    jobs.show(team?.jobs ?? NONE);
    booked.show(team?.reservations ?? []);
    const wanted = [{ [team?.teams.length ? "department" : "team"]: name }, sum(team?.quotas ?? [], "promised")];
    if (JSON.stringify(wanted) !== JSON.stringify(history)) again(history = wanted);
  }
  return {
    title: name, sections: [about, below, use, people, jobs, booked].map((one) => tinted(one, name)),
    feeds: () => [{ url: api("team", { name }), show }, ...(history ? [use.feed(...history)] : [])],
  };
}

export function personPage(name) {
  const limits = peopleList("Limits", "They have no unfinished job."), budgets = section("Budgets"), use = useOverTime();
  const jobs = jobList("Jobs"), booked = reservationList("Reservations");
  function show(person) {
    limits.show(person.people);
    draw(budgets.body, [person.budgets, person.budgets.map(spent)], () => [person.budgets.length &&
      el("div", "cards", person.budgets.map((one) => tinted(el("div", "", badge(one.team), budgetMeter(one)), one.team)))]);
    jobs.show(person.jobs);
    booked.show(person.reservations);
  }
  return {
    title: name, sections: [limits, budgets, use, jobs, booked],
    feeds: () => [{ url: api("person", { name }), show }, use.feed({ person: name })],
  };
}

export function searchPage() {
  const kinds = { team: "Teams", person: "People", node: "Nodes", reservation: "Reservations" };
  const names = section("Found"), jobs = jobList("Jobs");
  function show(found) {
    const query = option("q").trim(), listed = Object.keys(kinds).filter((kind) => found[kind].total);
    const links = (kind, { rows, total }) => [...between(rows.map((name) => link(kind, name))),
      total > rows.length && ` and ${number(total - rows.length)} more`];
    draw(names.body, [listed.map((kind) => found[kind]), found.jobs.total, query], () => [
      listed.length && facts(Object.fromEntries(listed.map((kind) => [kinds[kind], links(kind, found[kind])]))),
      !listed.length && !found.jobs.total && empty("Nothing matches."),
      !found.jobs.total && /^\S+\/\S+$/.test(query) && note("If it was deleted, the ledger may know ", link("job", query), "."),
    ]);
    jobs.show(found.jobs);
  }
  return { title: "Search", sections: [names, jobs], feeds: () => [{ url: api("search", { name: option("q") }), every: 3, show }] };
}
