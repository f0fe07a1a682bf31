// Shows a schedule in English, with its next times, while it is being typed.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const preview = document.getElementById("recurring-preview");
  const [schedule, zone, name] = ["schedule", "time_zone", "name"].map((id) => document.getElementById(`id_${id}`));
  if (!preview || !schedule) return;
  let timer;
  let latest = 0;

  async function show() {
    const asked = ++latest;
    const query = { schedule: schedule.value, time_zone: zone.value, name: name ? name.value : preview.dataset.name };
    let html = "-";
    try {
      // A redirect leads to the page for logging in.
      const response = await fetch(`${preview.dataset.url}?${new URLSearchParams(query)}`, { redirect: "error" });
      if (response.ok) html = await response.text();
    } finally {
      if (asked === latest) preview.innerHTML = html;
    }
  }

  for (const field of [schedule, zone, name]) {
    field?.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(show, 250);
    });
  }
  // A form that has come back with errors holds other values than the stored job.
  if (document.querySelector(".errornote")) show();
});
