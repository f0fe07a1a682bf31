// Pages work without this script. It keeps them fresh, says so when it cannot, and searches while the reader types.

import { localise } from "./times.js";

const SLOW_MS = 10_000;
const GIVE_UP_MS = 60_000;
const TYPING_MS = 250;
const STANDING_STILL = "A part stands still while text is selected, a question is open or output is scrolled back.";

const main = () => document.querySelector("main");
let title = document.title;

// A page that cannot be brought up to date must not pass for a current one. With no reason, it is current again.
function markStale(reason) {
  const notice = document.getElementById("stale");
  notice.hidden = !reason;
  notice.textContent = reason ? `This page is out of date. ${reason}` : "";
  document.title = reason ? `Out of date · ${title}` : title;
}

// Output follows its end, where scrollTop is 0.
const isScrolledBack = (output) => output.scrollTop < -1;

// Replacing an element would take away a selection or an open question in it. And once output is cut off at its start,
// the lines that a reader has scrolled back to would move or go.
function inUse(element, fresh) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(element);
  const wouldMove = (old) => !fresh.querySelector(`#${old.id}`)?.textContent.startsWith(old.textContent);
  const beingRead = [...element.querySelectorAll(".output")].filter(isScrolledBack).some(wouldMove);
  return selected || beingRead || element.querySelector(":popover-open") !== null;
}

// The element of a fresh region that stands for an old one: in the part with the same id, it has the same place among
// its kind. Its text and address may have changed.
function twinOf(old, fresh) {
  const part = old.closest("[id]");
  const freshPart = part.id === fresh.id ? fresh : fresh.querySelector(`#${part.id}`);
  if (part === old) return freshPart;
  const kind = (scope) => [...(scope?.querySelectorAll(old.localName) ?? [])];
  return kind(freshPart)[kind(part).indexOf(old)];
}

// Puts in a fresh region as the reader had the old one: unfolded, scrolled and focused. Returns false if it must wait.
function swap(region, fresh, force) {
  const counterparts = (selector) => [...region.querySelectorAll(selector)].map((old) => [old, twinOf(old, fresh)]);
  for (const [old, twin] of counterparts("details")) twin?.toggleAttribute("open", old.open);
  if (region.isEqualNode(fresh)) return true;
  if (inUse(region, fresh) && !force) return false;
  const scrolled = counterparts("pre, .scroll, .output").map(([old, twin]) => {
    // Output that is scrolled back keeps its distance from the start.
    const fromStart = old.matches(".output") && isScrolledBack(old);
    return [twin, old.scrollLeft, old.scrollTop, fromStart ? old.scrollHeight : null];
  });
  const focused = counterparts(":focus");
  region.replaceWith(fresh);
  for (const [twin, left, top, height] of scrolled) {
    twin?.scrollTo(left, height ? top + height - twin.scrollHeight : top);
  }
  for (const [old, twin] of focused) {
    // The next key must not press another button that has come in its place.
    if (!old.matches("button") || old.textContent === twin?.textContent) twin?.focus({ preventScroll: true });
  }
  return true;
}

// Shows a fetched page. Returns why the one on the screen is still out of date, if it is.
function show(page, force) {
  localise(page);
  title = page.title;
  const fresh = page.querySelector("main");
  const fits = [...fresh.querySelectorAll("[data-live]")].every(({ id }) => document.getElementById(id));
  if (!fits || main().dataset.page !== fresh.dataset.page) {
    // Another page has come in its place, as in an outage.
    if (inUse(main(), fresh) && !force) return `${fresh.querySelector("h1").textContent}.`;
    main().replaceWith(fresh);
  }
  main().dataset.refresh = fresh.dataset.refresh;
  const regions = [...page.querySelectorAll("[data-live]")];
  const swapped = regions.map((region) => swap(document.getElementById(region.id), region, force));
  return swapped.includes(false) ? STANDING_STILL : "";
}

let loading;
let timer;

async function load(searching) {
  clearTimeout(timer);
  loading?.abort();
  const mine = (loading = new AbortController());
  const slow = setTimeout(markStale, SLOW_MS, "The dashboard's server is slow to answer.");
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(GIVE_UP_MS)]);
    const headers = { "X-Tab": document.body.dataset.tab, ...(searching && { "X-Searching": "1" }) };
    const response = await fetch(location.href, { signal, headers });
    markStale(show(new DOMParser().parseFromString(await response.text(), "text/html"), searching));
  } catch {
    if (mine.signal.aborted) return;
    markStale("The dashboard's server does not answer.");
  } finally {
    clearTimeout(slow);
  }
  refreshLater();
}

// Each page says after how many seconds it wants to be fetched again, or 0 for never.
function refreshLater() {
  if (main().dataset.refresh > 0) timer = setTimeout(refresh, main().dataset.refresh * 1000);
}

function refresh() {
  if (document.hidden) markStale("It is not refreshed while it is hidden.");
  else load(false);
}

document.addEventListener("visibilitychange", () => !document.hidden && main().dataset.refresh > 0 && refresh());

// The server checks too, but its refusal is another page, away from what was typed.
function checkJson(field) {
  try {
    JSON.parse(field.value.trim() || "null");
    field.setCustomValidity("");
  } catch (error) {
    field.setCustomValidity(`This is not JSON: ${error.message}`);
  }
}

// A pipeline may be wider than the screen. It opens with this page's job in the middle.
function centrePipeline() {
  const box = document.querySelector(".pipeline [aria-current]")?.getBoundingClientRect();
  const frame = document.querySelector(".scroll:has(.pipeline)");
  frame?.scrollBy(box.x + box.width / 2 - frame.getBoundingClientRect().x - frame.clientWidth / 2, 0);
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-json]")) checkJson(target);
  if (!target.form?.hasAttribute("data-instant")) return;
  const query = new URLSearchParams([...new FormData(target.form)].filter(([, value]) => value));
  if (target.form.since && !query.has("since") && !query.has("until")) query.delete("time_zone");
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  loading?.abort();
  clearTimeout(timer);
  timer = setTimeout(load, TYPING_MS, true);
});

document.addEventListener("click", (event) => {
  // The second click of a double click may land on whatever button the next page has in the same place.
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();

  // A filter's own link was written before the reader's latest typing, so the address is made anew.
  const chip = event.target.closest("a[data-filter]");
  if (!chip) return;
  const query = new URLSearchParams(location.search);
  for (const name of [chip.dataset.filter, "page", "before", "done"]) query.delete(name);
  chip.search = query;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

localise(document);
centrePipeline();
document.getElementById("zones")?.append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
refreshLater();
