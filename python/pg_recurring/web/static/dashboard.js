// Pages work without this file. It shows times in the reader's zone, keeps pages fresh and searches while they type.

const REFRESH_MS = 10_000;
const PATIENCE_MS = 60_000;
const TYPING_MS = 250;
const format = (parts) => new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", ...parts });
const FORMATS = {
  hour: format({}),
  minute: format({ month: "short", day: "numeric" }),
  second: format({ year: "numeric", month: "short", day: "numeric", second: "2-digit" }),
};
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

function localise(root) {
  for (const element of root.querySelectorAll("[data-format]")) {
    const instant = new Date(element.getAttribute("datetime") ?? element.dataset.at);
    if (!isNaN(instant)) element.textContent = FORMATS[element.dataset.format].format(instant);
  }
  for (const element of root.querySelectorAll("[data-zone]")) element.textContent = ZONE;
}

// A refresh would take away a selection or an open question, so it waits. The footer's time then stands still too.
function inUse() {
  return !getSelection().isCollapsed || document.querySelector(":popover-open");
}

// The fresh region is put as the reader had the old one: unfolded, scrolled and focused.
function swap(region, fresh) {
  const counterparts = (selector) =>
    [...region.querySelectorAll(selector)].map((old, n) => [old, fresh.querySelectorAll(selector)[n]]);
  for (const [old, twin] of counterparts("details")) twin?.toggleAttribute("open", old.open);
  if (region.isEqualNode(fresh)) return;
  const scrolled = counterparts("pre, .scroll").map(([old, twin]) => [twin, old.scrollLeft, old.scrollTop]);
  const focused = region.querySelector(":focus");
  region.replaceWith(fresh);
  for (const [twin, left, top] of scrolled) twin?.scrollTo(left, top);
  const controls = [...fresh.querySelectorAll("a, button, summary")];
  controls.find((twin) => twin.isEqualNode(focused))?.focus({ preventScroll: true });
}

function show(page) {
  localise(page);
  const main = document.querySelector("main");
  const freshMain = page.querySelector("main");
  const fits = [...freshMain.querySelectorAll("[data-live]")].every(({ id }) => document.getElementById(id));
  if (!fits || main.dataset.page !== freshMain.dataset.page) main.replaceWith(freshMain); // as in an outage
  for (const fresh of page.querySelectorAll("[data-live]")) swap(document.getElementById(fresh.id), fresh);
  document.title = page.title;
}

let loading;
let timer;

async function load(asked) {
  clearTimeout(timer);
  loading?.abort();
  const mine = (loading = new AbortController());
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(location.href, { signal, headers: asked ? { "X-Searching": "1" } : {} });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (asked || !inUse()) show(page);
    document.getElementById("offline").hidden = true;
  } catch {
    if (mine.signal.aborted) return;
    document.getElementById("offline").hidden = false;
  }
  refreshLater();
}

function refreshLater() {
  timer = setTimeout(refresh, REFRESH_MS);
}

function refresh() {
  if (!document.hidden && document.querySelector("main").hasAttribute("data-refresh")) load(false);
}

document.addEventListener("visibilitychange", refresh);

document.addEventListener("input", ({ target }) => {
  if (!target.form?.hasAttribute("data-instant")) return;
  const filled = [...new FormData(target.form)].filter(([, value]) => value);
  history.replaceState(null, "", filled.length ? `?${new URLSearchParams(filled)}` : location.pathname);
  loading?.abort();
  clearTimeout(timer);
  timer = setTimeout(load, TYPING_MS, true);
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
