// Every node's GPUs. Only the nodes that changed are redrawn, and they flash.

import { address } from "./address.js";
import { byId, count, draw, el, empty, note, number, percent, problem, section, styled, time } from "./dom.js";
import { letter, mark, tinted } from "./palette.js";

export const USES = {
  quota: "in quota", borrowed: "borrowed", leaving: "leaving", claimed: "about to start",
  reserved: "reserved", other: "other scheduler", out: "out of use", free: "free",
};
const MARKS = { leaving: "↓", reserved: "◆", other: "•", out: "×", Starting: "…", Stuck: "!" };
const [ROOMY_UP_TO, TOLD] = [48, 8];
const FLASH = [{ boxShadow: "0 0 0 3px #f5b04c" }, { boxShadow: "0 0 0 3px transparent" }];
const calm = matchMedia("(prefers-reduced-motion: reduce)");
const tip = byId("tip"), shown = new WeakMap();
let pointedAt = null;

export const blocksOf = (node) => node.blocks.map(([use, gpus, team, name, user, since, until, devices, unready]) =>
  ({ use, gpus, team, name, user, since, until, devices, unready }));

export function floorPlan() {
  const key = (name, sign, words) => el("span", "key", el("i", `block ${name}`, sign), words);
  const legend = el("p", "note legend", Object.entries(USES).map(([use, words]) => key(use, MARKS[use], words)),
    ["Starting", "Stuck"].map((word) => key(`quota ${word.toLowerCase()}`, MARKS[word], word.toLowerCase())));
  const view = section("GPUs", legend), floor = Object.assign(view.body, { id: "floor" });
  let last = null;
  view.show = (flavors) => { if (flavors !== last) show(floor, last = flavors); };
  // The floor is one stop for the Tab key; arrows go from node to node.
  floor.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") describe(null);
    if (!step) return;
    const nodes = [...floor.querySelectorAll(".node")];
    nodes[nodes.indexOf(document.activeElement) + step]?.focus();
    event.preventDefault();
  };
  for (const type of ["pointerover", "focusin"]) floor.addEventListener(type, (e) => describe(e.target.closest(".node")));
  for (const type of ["pointerleave", "focusout", "click"]) floor.addEventListener(type, () => describe(null));
  return view;
}
addEventListener("hashchange", () => describe(null));

const nodesOf = (flavor) => flavor.groups.flatMap((group) => group.nodes);

function show(floor, flavors) {
  const nodes = flavors.flatMap(nodesOf), roomy = nodes.length <= ROOMY_UP_TO;
  floor.className = roomy ? "roomy" : "dense";
  draw(floor, flavors.map((f) => [f.name, f.groups.map((g) => [g.name, g.nodes.map((n) => n.name)])]), () => frame(flavors));
  floor.querySelectorAll(".summary").forEach((line, at) => summarise(line, flavors[at]));
  floor.querySelectorAll(".node").forEach((element, at) => {
    const node = nodes[at], fresh = !shown.has(element);
    shown.set(element, node);
    if (!draw(element, node, () => [roomy && label(node), gpuBar(blocksOf(node), node.gpus, roomy)])) return;
    element.classList.toggle("faulty", Boolean(node.fault || node.suspect));
    Object.assign(element, { tabIndex: at ? -1 : 0, ariaLabel: `${node.name}: ${blocksOf(node).map(spoken).join(", ")}` });
    if (!fresh && !calm.matches) element.animate(FLASH, 1500);
    if (element === pointedAt) describe(element);
  });
  if (pointedAt && !pointedAt.isConnected) describe(null);
}

export const usedAs = ({ use, unready }) => USES[use] + (unready ? `, ${unready.toLowerCase()}` : "");
const spoken = (block) => `${block.gpus} ${usedAs(block)} ${block.team}`.trim();

function frame(flavors) {
  if (!flavors.length) return [empty("There is no ResourceFlavor yet.")];
  return flavors.map((flavor) => el("div", "flavor",
    el("h3", "", flavor.name, el("span", "summary note")),
    el("div", "groups", flavor.groups.map((group) => el("div", flavor.groups.length > 1 ? "group" : "group only",
      group.name && el("h4", "", group.name),
      el("div", "nodes", group.nodes.map((node) => Object.assign(el("a", "node"), { href: address("node", node.name) }))))))));
}

// Work may still run on a node that is out of use, so fewer GPUs are drawn as such.
function summarise(line, flavor) {
  const { used, capacity, healthy, promised, problems } = flavor, lost = capacity - healthy;
  const busy = nodesOf(flavor).flatMap(blocksOf).reduce((left, { use, gpus }) => left - (use === "out" ? gpus : 0), lost);
  const out = lost > 0 ? `, ${number(lost)} out of use${busy > 1e-6 ? `, of which ${number(busy)} still run work` : ""}` : "";
  const text = `${number(used)} of ${count(capacity, "GPU")} used, ${number(promised)} promised${out}`;
  draw(line, [text, problems], () => [text, ...problems.map(problem)]);
}

function label(node) {
  const remark = node.fault ?? (node.suspect && "suspect") ?? node.reservations?.map((name) => `◆ ${name}`).join(" ");
  return el("div", "label", el("b", "", node.name), el("span", "", remark ?? count(node.gpus, "GPU")));
}

export function gpuBar(blocks, whole, named) {
  let left = whole;
  return styled(el("div", "bar", blocks.map(({ use, gpus: wanted, team, name, unready }) => {
    const gpus = Math.min(wanted, left);
    left -= gpus;
    return gpus > 1e-6 && styled(tinted(el("i", `block ${use} ${unready.toLowerCase()}`,
      el("b", "", MARKS[use] ?? MARKS[unready] ?? (use !== "free" && letter(team))),
      named && gpus * 4 >= whole && name.split("/").at(-1)), team), { width: percent(gpus, whole) });
  })), { "--gpus": Math.min(whole, 32) });
}

function describe(element) {
  pointedAt = element;
  tip.hidden = !element;
  if (!element) return;
  const node = shown.get(element), blocks = blocksOf(node);
  draw(tip, node, () => [el("h4", "", `${node.name}, ${count(node.gpus, "GPU")}`), problem(node.fault),
    ...blocks.slice(0, TOLD).map(line), blocks.length > TOLD && note(`and ${blocks.length - TOLD} more, on its page`)]);
  const box = element.getBoundingClientRect(), { offsetWidth: width, offsetHeight: height } = tip;
  const top = box.bottom + height + 12 < innerHeight ? box.bottom + 6 : Math.max(box.top - height - 6, 4);
  styled(tip, { left: `${Math.max(Math.min(box.left, innerWidth - width - 20), 4)}px`, top: `${top}px` });
}

const line = (block) => el("div", "use", el("span", "", `${block.gpus} ${usedAs(block)}`),
  el("span", "", block.team && mark(block.team)),
  el("span", "", el("b", "", block.name), el("small", "", [block.user, block.until && `until ${time(block.until)}`].filter(Boolean).join(" · "))));
