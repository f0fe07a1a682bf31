// Writes a page's times in the reader's zone. The server has written them in UTC, in the styles of formats.py.

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const FIELDS = new Intl.DateTimeFormat("en-US", {
  ...{ weekday: "short", day: "numeric", month: "short", year: "numeric" },
  ...{ hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
});

const fieldsOf = (instant) => Object.fromEntries(FIELDS.formatToParts(instant).map(({ type, value }) => [type, value]));

const OFFSET = new Intl.DateTimeFormat("en-US", { timeZoneName: "shortOffset" });
const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

// When the clocks go back, they show some times twice. Such a time gets its offset, as in " UTC+2".
function whichPass(instant) {
  const offset = (ms) => new Date(instant.getTime() + ms).getTimezoneOffset();
  const repeated = (offset(DAY) - offset(-DAY)) * MINUTE;
  if (repeated <= 0 || offset(-repeated) === offset(repeated)) return "";
  return ` ${OFFSET.formatToParts(instant).at(-1).value.replace("GMT", "UTC")}`;
}

function written(instant, style, thisYear) {
  const { weekday, day, month, year, hour, minute, second } = fieldsOf(instant);
  if (style === "hour") return `${hour}:${minute}`;
  const date = `${weekday} ${day} ${month}${style === "full" || year !== thisYear ? ` ${year}` : ""}`;
  const clock = `${hour}:${minute}${style === "full" || second !== "00" ? `:${second}` : ""}`;
  return `${date}, ${clock}${whichPass(instant)}`;
}

export function localise(page) {
  const thisYear = fieldsOf(new Date(page.body.dataset.now ?? Date.now())).year;
  for (const element of page.querySelectorAll("[data-style]")) {
    const instant = new Date(element.getAttribute("datetime") ?? element.dataset.at);
    if (isNaN(instant)) continue;
    // "5 min ago" stays as it is, and has the time itself as its tooltip.
    if (element.dataset.style === "relative") element.title = written(instant, "full");
    else element.textContent = written(instant, element.dataset.style, thisYear);
  }
  for (const element of page.querySelectorAll("[data-zone]")) element.textContent = ZONE;
  for (const field of page.querySelectorAll("[data-own-zone]")) field.value = ZONE;
  for (const element of page.querySelectorAll("[data-in-zone]")) element.hidden = element.dataset.inZone === ZONE;
}
