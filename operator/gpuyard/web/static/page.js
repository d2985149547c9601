// Opens the page that the address names, and asks the operator for its news while it can be seen.

import { here, option } from "./address.js";
import { byId, draw, el, now, time } from "./dom.js";
import { jobPage } from "./job.js";
import { nodePage } from "./node.js";
import { homePage, peoplePage, personPage, queuePage, searchPage, teamPage } from "./pages.js";
import { learnTeams } from "./palette.js";
import { reservationPage, reservationsPage } from "./reservations.js";

const PAGES = new Map(Object.entries({
  job: jobPage, team: teamPage, person: personPage, node: nodePage, reservation: reservationPage,
  queue: queuePage, people: peoplePage, reservations: reservationsPage, search: searchPage,
}));
const [main, search] = ["main", "search"].map(byId);
let page = null, path = null, turn = 0, serial = 0, heard = null;
let known = new Map();

// The document, as it was last time if it has not changed. Its `serial` tells one from another.
async function ask({ url, optional }) {
  const last = known.get(url);
  const headers = optional ? { "Cache-Control": "max-stale" } : last?.tag ? { "If-None-Match": last.tag } : {};
  const reply = await fetch(url, { headers, cache: "no-store", signal: AbortSignal.timeout(30000) });
  if (reply.status === 304) return last;
  if (!reply.ok) throw new Error((await reply.text()).slice(0, 160));
  const found = await reply.json();
  if (found instanceof Object) Object.defineProperty(found, "serial", { value: serial += 1 });
  return { found, tag: reply.headers.get("ETag") };
}

function pulse(error) {
  heard = error ? heard : now();
  const why = error?.name === "Error" ? error.message.trim() : "the operator does not answer";
  const words = error ? `${heard ? `As of ${time(heard)}` : "No data"}: ${why}` : "Live";
  document.body.classList.toggle("stale", Boolean(error));
  draw(byId("pulse"), words, () => [words]);
}

// An optional feed that fails is shown null, and the rest of the page stays live.
async function follow(feed, own) {
  if (known.has(feed.url)) feed.show(known.get(feed.url).found);
  while (own === turn) {
    while (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    const answer = await ask(feed).catch((error) => ({ error }));
    if (own !== turn) return;
    if (!feed.optional) pulse(answer.error);
    if (!answer.error) known.set(feed.url, answer);
    if (!answer.error || feed.optional) feed.show(answer.error ? null : answer.found);
    await new Promise((due) => setTimeout(due, 1000 * (answer.error ? Math.min(feed.every ?? 1, 5) : feed.every ?? 1)));
  }
}

function listen() {
  const own = ++turn, feeds = [{ url: "api/seniority", every: 5, optional: true, show: learnTeams }, ...page.feeds()];
  known = new Map([...known].filter(([url]) => feeds.some((feed) => feed.url === url)));
  for (const feed of feeds) follow(feed, own);
}

function open() {
  const { path: wanted, kind, name } = here();
  if (wanted !== path) {
    page = (PAGES.get(kind) ?? homePage)(name, () => queueMicrotask(listen));
    document.title = page.title ? `${page.title} · gpuyard` : "gpuyard";
    main.replaceChildren(...(name ? [el("h1", "", name)] : []), ...page.sections);
    if (path !== null && document.activeElement !== search) main.focus({ preventScroll: true });
    scrollTo(0, 0);
    path = wanted;
  }
  if (search.value !== option("q")) search.value = option("q");
  listen();
}

// Typing adds one entry to the browser's history, however many keys it takes.
let typing;
function find() {
  clearTimeout(typing);
  history[here().kind === "search" ? "replaceState" : "pushState"](null, "", `#/search?${new URLSearchParams({ q: search.value })}`);
  open();
}
search.oninput = () => { clearTimeout(typing); typing = setTimeout(find, 250); };
search.onkeydown = (event) => { if (event.key === "Enter") find(); };
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  search.select();
  search.focus();
  event.preventDefault();
});
addEventListener("hashchange", open);
open();
