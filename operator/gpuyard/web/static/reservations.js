// Reservations: a list, two weeks of the reader's own time zone, and the page of one.

import { anchor, api, link, option, paged, withOptions } from "./address.js";
import { between, count, draw, el, empty, facts, note, now, percent, problem, section, styled, table, tag, time } from "./dom.js";
import { jobList } from "./lists.js";
import { badge, tinted } from "./palette.js";

const [DAYS, NAMED] = [14, 6];
const DAY = new Intl.DateTimeFormat(undefined, { day: "numeric" });
const RANGE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const PHASES = ["Conflict", "Active", "Scheduled", "Expired"];

const owner = (r) => [badge(r.team) || "maintenance", r.users.length > 0 && " for ", ...between(r.users.map((user) => link("person", user)))];
const period = (r) => [r.start && `from ${time(r.start)}`, r.end ? `until ${time(r.end)}` : "with no end"].filter(Boolean).join(" ");
const state = (r) => [tag(r.phase), r.blockers.length > 0 && tag("Blocked")];
const troubled = (r) => r.phase === "Conflict" || r.blockers.length > 0;
const cards = (r, node) => (Object.hasOwn(r.cards, node) ? ` (card ${r.cards[node].join(", ")})` : "");
const nodes = (r, most) => [...between(r.nodes.slice(0, most).map((node) => el("span", "", link("node", node), cards(r, node)))),
  ...(r.nodes.length > most ? [` and ${r.nodes.length - most} more`] : [])];

// What needs an admin comes first.
export function reservationList(title, nothing) {
  const view = section(title), rank = (r) => (troubled(r) ? 0 : PHASES.indexOf(r.phase));
  view.show = (all) => draw(view.body, [all, location.hash], () => {
    const rows = all.toSorted((a, b) => rank(a) - rank(b) || (a.start ?? 0) - (b.start ?? 0));
    return paged("list", 25, { rows, total: rows.length }, nothing, (shown) => table(shown,
      ["Reservation", "name", (r) => link("reservation", r.name)], ["State", "when", state], ["For", "name", owner],
      ["When", "", period], ["GPUs", "number", (r) => r.gpus], ["Nodes", "name", (r) => nodes(r, NAMED)],
      ["Reason", "why", (r) => [r.reason, troubled(r) && problem(r.message)]]));
  });
  return view;
}

export function reservationsPage() {
  const list = reservationList("Reservations", "There is no Reservation yet."), calendar = section("Calendar");
  function show(all) {
    list.show(all);
    draw(calendar.body, [all, option("from"), Math.floor(now() / 600)], () => twoWeeks(all));
  }
  return { title: "Reservations", sections: [list, calendar], feeds: () => [{ url: "api/reservations", show }] };
}

const dayOf = (date) => [date.getFullYear(), date.getMonth() + 1, date.getDate()].map((n) => String(n).padStart(2, "0")).join("-");

function twoWeeks(all) {
  const asked = new Date(`${option("from")}T00:00`), first = Number.isNaN(+asked) ? new Date(1000 * (now() - 86400)) : asked;
  const midnight = (day) => new Date(first.getFullYear(), first.getMonth(), first.getDate() + day);
  const [from, to] = [midnight(0) / 1000, midnight(DAYS) / 1000];
  const visible = all.filter((r) => (r.start ?? from) < to && (r.end ?? to) > from).sort((a, b) => a.start - b.start);
  const turn = (day, words) => anchor(withOptions({ from: day && dayOf(midnight(day)) }), words);
  return [
    el("div", "pages", note(RANGE.formatRange(midnight(0), midnight(DAYS - 1))), turn(-DAYS, "Earlier"), turn(0, "Today"), turn(DAYS, "Later")),
    el("div", "booking", el("div"), el("div", "days", Array.from({ length: DAYS }, (_, day) => el("span", "", DAY.format(midnight(day)))))),
    ...(visible.length ? visible.map((r) => booking(r, from, to)) : [empty("Nothing is reserved in these days.")]),
  ];
}

function booking(r, from, to) {
  const [start, end] = [Math.max(r.start ?? from, from), Math.min(r.end ?? to, to)];
  const stay = tinted(el("div", `stay ${troubled(r) ? "conflict" : r.phase.toLowerCase()}`, r.reason), r.team);
  return el("div", "booking", el("div", "", link("reservation", r.name), " ", state(r)),
    el("div", "track", styled(stay, { left: percent(start - from, to - from), width: percent(end - start, to - from) }),
      from <= now() && now() < to && styled(el("u"), { left: percent(now() - from, to - from) })));
}

export function reservationPage(name) {
  const about = section("Reservation"), jobs = jobList("Jobs on its nodes");
  function show(r) {
    draw(about.body, r && { ...r, jobs: null }, () => (r ? [
      el("p", "verdict", state(r), r.message),
      facts({
        For: owner(r), When: period(r), Reason: r.reason, Size: count(r.gpus, `${r.flavor} GPU`.trim()), Nodes: nodes(r, Infinity),
        "In its way": between(r.blockers.map((job) => link("job", job))),
        Calendar: anchor(`#/reservations?from=${dayOf(new Date(1000 * (r.start ?? now())))}`, "Show its days"),
      }),
    ] : [empty("There is no such Reservation.")]));
    jobs.show(r?.jobs ?? { rows: [] });
  }
  return { title: name, sections: [about, jobs], feeds: () => [{ url: api("reservation", { name }), show }] };
}
