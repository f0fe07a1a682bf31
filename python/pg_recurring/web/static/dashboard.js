// Pages work without this script. It keeps them fresh, says so when it cannot, and searches while the reader types.

import { localise } from "./times.js";

const SLOW_MS = 10_000;
const GIVE_UP_MS = 60_000;
const TYPING_MS = 250;

const main = () => document.querySelector("main");
let title = document.title;

// A page that cannot be brought up to date must not pass for a current one. With no reason, it is current again.
function markStale(reason) {
  const notice = document.getElementById("stale");
  notice.hidden = !reason;
  notice.textContent = reason ? `This page is out of date. ${reason}` : "";
  document.title = reason ? `Out of date · ${title}` : title;
}

// Replacing an element would take away a selection or an open question in it.
function inUse(element) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(element);
  return selected || element.querySelector(":popover-open") !== null;
}

// Puts in a fresh region as the reader had the old one: unfolded, scrolled and focused. Returns false if it must wait.
function swap(region, fresh, force) {
  const counterparts = (selector) =>
    [...region.querySelectorAll(selector)].map((old, n) => [
      old,
      old.id ? fresh.querySelector(`#${old.id}`) : fresh.querySelectorAll(selector)[n],
    ]);
  for (const [old, twin] of counterparts("details")) twin?.toggleAttribute("open", old.open);
  if (region.isEqualNode(fresh)) return true;
  if (inUse(region) && !force) return false;
  const scrolled = counterparts("pre, .scroll, .output").map(([old, twin]) => {
    // Output follows its end, where scrollTop is 0. Scrolled back, it keeps its distance from the start instead.
    const fromStart = old.matches(".output") && old.scrollTop < -1;
    return [twin, old.scrollLeft, old.scrollTop, fromStart ? old.scrollHeight : null];
  });
  const focused = region.querySelector(":focus");
  region.replaceWith(fresh);
  for (const [twin, left, top, height] of scrolled) {
    twin?.scrollTo(left, height ? top + height - twin.scrollHeight : top);
  }
  const controls = [...fresh.querySelectorAll("a, button, summary")];
  controls.find((twin) => twin.isEqualNode(focused))?.focus({ preventScroll: true });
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
    if (inUse(main()) && !force) return `${fresh.querySelector("h1").textContent}.`;
    main().replaceWith(fresh);
  }
  main().dataset.refresh = fresh.dataset.refresh;
  const regions = [...page.querySelectorAll("[data-live]")];
  const swapped = regions.map((region) => swap(document.getElementById(region.id), region, force));
  return swapped.includes(false) ? "A part of it stands still while text is selected or a question is open." : "";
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
    const response = await fetch(location.href, { signal, headers: searching ? { "X-Searching": "1" } : {} });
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

document.addEventListener("input", ({ target }) => {
  if (!target.form?.hasAttribute("data-instant")) return;
  const filled = [...new FormData(target.form)].filter(([, value]) => value);
  history.replaceState(null, "", filled.length ? `?${new URLSearchParams(filled)}` : location.pathname);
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
document.getElementById("zones")?.append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
refreshLater();
