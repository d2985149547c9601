// A job's page: its state, its attempts, its pods, and what the ledger remembers even after it is deleted.

import { api, link, paged } from "./address.js";
import { SILENT } from "./chart.js";
import { bar, between, draw, el, empty, facts, now, number, percent, seconds, section, span, styled, table, tag, time } from "./dom.js";
import { jobList } from "./lists.js";
import { badge } from "./palette.js";

const taker = (name) => name && link(name.includes("/") ? "job" : "reservation", name);
const nodes = (names) => [...between(names.slice(0, 16).map((node) => link("node", node))), names.length > 16 && " and more"];

export function jobPage(name) {
  const [about, attempts, pods, ledger] = ["Job", "Attempts", "Pods", "History"].map((title) => section(title));
  const indexes = jobList("Indexes");
  let uid, past;
  function show(job) {
    uid = job?.uid;
    draw(about.body, job, () => (job ? standing(job) : [empty("There is no such GpuJob now. The ledger keeps what it ran.")]));
    draw(attempts.body, [job?.attempts, job?.finished, Math.floor(now() / 20)], () => (job?.attempts.length ? tried(job) : []));
    draw(pods.body, [job?.pods, location.hash], () => paged("pods", 15, job?.pods ?? { rows: [] }, "", (rows) => table(rows,
      ["Pod", "name", (pod) => pod[0]], ["Node", "name", (pod) => link("node", pod[1])], ["State", "", (pod) => tag(pod[2])],
      ["Problem", "why", (pod) => pod[3]])));
    indexes.show(job?.array?.jobs ?? { rows: [] });
    showPast(past);
  }
  function showPast(latest) {
    past = latest;
    draw(ledger.body, [past?.rows ?? past, uid, location.hash], () => (past === null ? [empty(SILENT)] : events(past?.rows ?? [], uid)));
  }
  return {
    title: name, sections: [about, indexes, attempts, pods, ledger],
    feeds: () => [{ url: api("job", { name }), show }, { url: api("history", { job: name }), every: 15, optional: true, show: showPast }],
  };
}

function standing(job) {
  const { array } = job;
  return [
    el("p", "verdict", tag(job.state), job.message),
    facts({
      Reason: !job.entitlement && job.reason, Team: badge(job.team), Person: link("person", job.user), [array ? "GPUs an index" : "GPUs"]: number(job.gpus),
      Runs: { InQuota: "in quota", Borrowed: "on borrowed GPUs" }[job.entitlement], Priority: job.priority,
      Created: job.created && time(job.created), "Expected start": job.expected_start && time(job.expected_start),
      Finished: job.finished && time(job.finished), "Idle since": job.idle_since && time(job.idle_since),
      "Index of": link("job", job.index_of), "Stands for a": job.adopted,
      "Indexes that succeeded": array?.ranges.succeeded, "Indexes that failed": array?.ranges.failed,
    }),
    array && el("div", "meter indexes", ["succeeded", "failed", "running"].map((result) => bar(result, array[result], array.total))),
  ];
}

function tried({ attempts, created, finished }) {
  const from = Math.min(created ?? Infinity, attempts[0].start), to = Math.max(finished ?? now(), from + 1);
  const lasted = (attempt) => (attempt.end ?? to) - attempt.start;
  const stay = (attempt) => styled(el("div", `stay ${attempt.reason?.toLowerCase() ?? "running"}`, attempt.number),
    { left: percent(attempt.start - from, to - from), width: percent(lasted(attempt), to - from) });
  return [
    el("div", "track attempts", attempts.map(stay)),
    el("div", "x note", el("span", "", time(from)), el("span", "", finished ? time(to) : "now")),
    table(attempts.toReversed(), ["Attempt", "number", (one) => one.number], ["Started", "when", (one) => time(one.start)],
      ["Lasted", "when", (one) => span(lasted(one))], ["Nodes", "name", (one) => nodes(one.nodes)],
      ["Ended", "why", (one) => (one.end === null ? "not yet" : [tag(one.reason), one.message])],
      ["GPUs went to", "name", (one) => taker(one.by)]),
  ];
}

// An earlier job of the same name is left out.
function events(all, uid) {
  const rows = all.filter((row) => !uid || row.job_uid === uid).reverse();
  return paged("history", 15, { rows, total: rows.length }, "", (shown) => table(shown,
    ["Time", "when", (row) => time(seconds(row.time))], ["Event", "", (row) => tag(row.action)],
    ["Node", "name", (row) => link("node", row.node)], ["GPUs", "number", (row) => number(row.gpus)],
    ["Why", "why", (row) => row.message || row.reason], ["For", "name", (row) => taker(row.for_job)]));
}
