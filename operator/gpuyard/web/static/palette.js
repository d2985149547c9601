// A team's colour, and the letter that stands for it where colours can't be told apart.

import { address, anchor } from "./address.js";
import { el, styled } from "./dom.js";

const COLOURS = [
  "#6aa9f4", "#f5b04c", "#55c9a6", "#e58fc0", "#b39cf2", "#d6d35a",
  "#f28e74", "#67d0e6", "#9ccb6b", "#c9a587", "#8f9fe0", "#f2c3d3",
];
const variable = (team) => `--of-${team.replace(/[^a-z0-9-]/g, "_")}`;

// The oldest team comes first. What is drawn already takes its colour at once.
export const learnTeams = (names) => styled(document.documentElement, Object.fromEntries(
  (names ?? []).map((name, at) => [variable(name), COLOURS[at] ?? `hsl(${(at * 137.5) % 360} 62% 70%)`])));

export const letter = (team) => team.split(/[-.]/).at(-1).charAt(0).toUpperCase() || "?";
export const tinted = (element, team) => styled(element, { "--team": `var(${variable(team)}, #aab2bd)` });
export const mark = (team) => el("span", "team", Object.assign(tinted(el("b", "", letter(team)), team), { ariaHidden: true }), team);
export const badge = (team) => team && anchor(address("team", team), mark(team));
