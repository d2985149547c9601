// The tables of jobs, of the queue and of people.

import { chooser, link, option, paged } from "./address.js";
import { bar, draw, el, note, now, number, section, span, table, tag, time } from "./dom.js";
import { badge, tinted } from "./palette.js";

const JOB = ["Job", "name", (job) => link("job", job.name)];
const TEAM = ["Team", "", (row) => badge(row.team)];
const PERSON = ["Person", "name", (row) => link("person", row.user)];
const figure = (heading, field) => [heading, "number", (row) => number(row[field])];

export const jobTable = (name, jobs, nothing) => paged(name, 15, jobs, nothing, (rows) => table(rows,
  JOB, TEAM, PERSON, figure("GPUs", "gpus"),
  ["State", "when", (job) => [tag(job.state), job.entitlement === "Borrowed" && " borrowed"]],
  ["Why", "why", (job) => job.message]));

export function jobList(title, nothing) {
  const view = section(title);
  view.show = (jobs) => draw(view.body, [jobs, location.hash], () => jobTable(view.id, jobs, nothing));
  return view;
}

export function queueList() {
  const select = chooser("reason", "Reason", "queue"), remark = note(), view = section("Queue", remark, select);
  view.show = (queue) => {
    const wanted = option("reason"), reasons = [...new Set([wanted, ...queue.jobs.map((job) => job[6])])].filter(Boolean).sort();
    draw(select, reasons, () => [new Option("Any reason", ""), ...reasons.map((reason) => new Option(reason))]);
    if (select.value !== wanted) select.value = wanted;
    const others = queue.total - queue.waiting, rows = queue.jobs.filter((job) => !wanted || job[6] === wanted);
    remark.textContent = `${number(queue.waiting)} waiting${others ? `, ${number(others)} suspended` : ""}`;
    const read = ([name, team, user, gpus, priority, since, reason, message, start]) =>
      ({ name, team, user, gpus, priority, reason, start, waited: span(now() - since), message: queue.messages[message] });
    draw(view.body, [queue.serial, location.hash, Math.floor(now() / 20)], () =>
      paged("queue", 15, { rows, total: wanted ? rows.length : queue.total }, wanted ? "No job matches." : "No job waits.",
        (shown) => table(shown.map(read), JOB, TEAM, PERSON, figure("GPUs", "gpus"), figure("Priority", "priority"),
          ["Waited", "number", (job) => job.waited], ["Why", "why", (job) => [tag(job.reason), job.message]],
          ["Expected start", "when", (job) => (job.start === null ? "unknown" : time(job.start))])));
  };
  return view;
}

export function peopleList(title, nothing) {
  const view = section(title);
  view.show = (people) => draw(view.body, [people, location.hash], () => paged(view.id, 25, people, nothing,
    (rows) => table(rows, PERSON, TEAM, limited("GPUs", "gpus"), limited("CPUs", "cpu"), limited("Memory", "memory"),
      figure("Running", "running"), figure("Waiting", "waiting"))));
  return view;
}

const limited = (heading, field) => [heading, "limited", ({ team, [field]: { words, part } }) => [
  words, part >= 1 && tag("at limit"), part !== null && tinted(el("div", "meter", bar("quota", Math.min(part, 1), 1)), team)]];
