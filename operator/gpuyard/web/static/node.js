// A node's page: its cards and slices, who is on them, and how busy they are.

import { api, link } from "./address.js";
import { bar, count, draw, el, empty, note, number, problem, section, sum, table, time } from "./dom.js";
import { blocksOf, gpuBar, usedAs } from "./floor.js";
import { jobList, jobTable } from "./lists.js";
import { badge } from "./palette.js";
import { reservationList } from "./reservations.js";

const FREE = { use: "free", team: "", name: "", unready: "" };
const holder = ({ use, name }) => (use === "other" ? name : link(use === "reserved" ? "reservation" : "job", name));

export function nodePage(name) {
  const [about, suspect, cards, load] = ["Node", "Suspect", "Cards", "Load"].map((title) => section(title));
  const jobs = jobList("Jobs"), booked = reservationList("Reservations");
  function show(node) {
    const blocks = node?.parts.flatMap(blocksOf) ?? [], { why, until, jobs: failed } = node?.suspect ?? {};
    draw(about.body, node && node.parts, () => (node?.parts.length ? node.parts.map(part)
      : [empty(node ? "It has no GPUs of any flavor." : "There is no such node.")]));
    draw(suspect.body, [node?.suspect, location.hash], () => (why ? [problem(`${why}. That ends at ${time(until)}.`), ...jobTable("failed", failed)] : []));
    draw(cards.body, [node?.cards, blocks], () => [node?.cards.length && el("div", "cards roomy", node.cards.map((one) => card(one, blocks)))]);
    jobs.show(node?.jobs ?? { rows: [] });
    booked.show(node?.reservations ?? []);
  }
  const showLoad = (answer) => draw(load.body, answer, () => busy(answer));
  return {
    title: name, sections: [about, suspect, cards, load, jobs, booked],
    feeds: () => [{ url: api("node", { name }), show }, { url: api("load", { name }), every: 30, optional: true, show: showLoad }],
  };
}

function part(node) {
  const blocks = blocksOf(node), cardless = blocks.filter((block) => !block.devices.length);
  return el("div", "flavor roomy", el("h3", "", node.flavor, el("span", "note", count(node.gpus, "GPU"))), problem(node.fault),
    gpuBar(blocks, node.gpus, true),
    cardless.length > 0 && table(cardless, ["GPUs", "number", (block) => number(block.gpus)], ["Use", "when", usedAs], ["By", "name", holder],
      ["Team", "", (block) => badge(block.team)], ["Person", "name", (block) => link("person", block.user)],
      ["Since", "when", (block) => block.since && time(block.since)], ["Until", "when", (block) => block.until && time(block.until)]));
}

const card = ({ card: index, devices }, blocks) =>
  el("article", "group card", el("h3", "", `Card ${index}`), devices.map((one) => device(one, blocks)));

function device({ uuid, resource, memory }, blocks) {
  const users = blocks.filter((block) => block.devices.includes(uuid)).map((block) => ({ ...block, gpus: Math.min(block.gpus, 1) }));
  const taken = sum(users, "gpus");
  return el("div", "device", el("small", "", [resource, memory, uuid].filter(Boolean).join(" · ")),
    gpuBar([...users, { ...FREE, gpus: 1 }], Math.max(taken, 1), true),
    users.map((user) => el("p", "", el("span", "", holder(user), " ", link("person", user.user)),
      el("span", "note", `${user.gpus < 1 ? `${number(user.gpus)} ` : ""}${usedAs(user)}`,
        user.until && ` until ${time(user.until)}`))));
}

function busy(answer) {
  if (!Array.isArray(answer)) return [empty(`Not known: ${answer ?? "the operator does not answer"}.`)];
  if (!answer.length) return [empty("Not known: Prometheus has no GPU metrics with this node's name.")];
  return [el("div", "cards", answer.map((one) => el("div", "allowance",
    el("p", "", el("span", "", `Card ${one.card}`, one.slice && `, slice ${one.slice}`), el("b", "", `${one.busy}%`)),
    el("div", "meter", bar("quota", one.busy, 100))))), note("The mean of the last five minutes.")];
}
