// The timeline with its chart of cores, and the stretch of time that both show.
import { CoresChart } from "cores";
import { count, seconds } from "format";
import { Lanes } from "lanes";
import { Card, Empty, html, Legend, Pending } from "parts";
import { useState } from "preact-hooks";
import { usePoll } from "server";

// Jobs with no longer pause than this between them count as one campaign.
const PAUSE = 600;
const RANGES = { campaign: "Latest jobs", 300: "5 min", 3600: "1 h", all: "All" };

function latestCampaign({ jobs, now }) {
  let from = 0;
  let to = -Infinity;
  for (const job of jobs.toSorted((a, b) => a.id - b.id)) {
    if (seconds(job.submitted) > to + PAUSE) from = seconds(job.submitted);
    to = Math.max(to, seconds(job.ended ?? now));
  }
  const margin = (to - from) / 50;
  return jobs.length ? { from: from - margin, to: jobs.every((job) => job.ended) ? to + margin : 0 } : {};
}

function Timeline({ data, jobs, view, zoom, zoomed, tools, height, live }) {
  if (!data.lanes.length && !zoomed) {
    return html`<${Card} title="Timeline" tools=${tools}>
      <${Empty} title="No worker in this time"><p>Each node gets a lane here, which shows the tasks on its cores.</p><//>
    <//>`;
  }
  const legend = data.grid
    ? { free: "free", reserved: "half in use", busy: "all in use", failed: "a failure" }
    : {
        ...(data.lanes.some((lane) => lane.start_ups) && { joining: "start-up" }),
        free: "free",
        tasks: "tasks",
        failed: "failed",
        cut_off: "cut off",
        canceled: "canceled",
      };
  const allTools = html`
    <${Legend} entries=${legend} />
    ${zoomed && html`<button type="button" onClick=${() => zoom(null)}>Zoom out</button>`}${tools}
  `;
  const some =
    data.lanes.length < data.all_lanes ? `${count(data.lanes.length)} of ${count(data.all_lanes)} nodes. ` : "";
  const summed = data.grid ? `There are too many tasks to draw each${live ? "; zoom in to see them" : ""}. ` : "";
  return html`
    <${Card} title="Timeline" tools=${allTools}>
      <${Lanes} data=${data} jobs=${jobs} view=${view} zoom=${zoom} height=${height} live=${live} />
      <p class="foot">
        ${some}${summed}Drag to zoom. With the focus here: <kbd>+</kbd> <kbd>−</kbd> zoom, <kbd>←</kbd> <kbd>→</kbd> pan,
        ${" "}<kbd>↑</kbd> <kbd>↓</kbd> pick${live && html`, <kbd>Enter</kbd> opens`}, <kbd>Esc</kbd> zooms out.
      </p>
    <//>
    <${CoresChart} data=${data} view=${view} zoom=${zoom} />
  `;
}

// It lasts through a visit to a task.
const last = { range: "campaign", zoomed: null };

export function LiveTimeline({ overview, tall }) {
  const [range, setRange] = useState(last.range);
  const [zoomed, setZoomed] = useState(last.zoomed);
  Object.assign(last, { range, zoomed });
  const ranged = { campaign: latestCampaign(overview), all: {} }[range] ?? { from: seconds(overview.now) - range };
  const { data, error } = usePoll(`timeline?${new URLSearchParams(zoomed ?? ranged)}`, {
    every: 2000,
    key: JSON.stringify([range, zoomed, overview.jobs.length > 0]),
  });
  if (!data) return html`<${Pending} error=${error} />`;
  const choose = (name) => {
    setRange(name);
    setZoomed(null);
  };
  const tools = html`<div class="choice" role="group" aria-label="Stretch of time">
    ${["campaign", "300", "3600", "all"].map(
      (name) =>
        html`<button type="button" aria-pressed=${name === range && !zoomed} onClick=${() => choose(name)}>${RANGES[name]}</button>`,
    )}
  </div>`;
  const zoom = (to) => setZoomed(to && { ...zoomed, ...to });
  return html`<${Timeline} data=${data} view=${data} jobs=${overview.jobs} zoom=${zoom} zoomed=${zoomed} tools=${tools} height=${tall ? 520 : 300} live />`;
}

export function SavedTimeline({ data, jobs }) {
  const [zoomed, setZoomed] = useState(null);
  const zoom = (to) => setZoomed(to && { from: Math.max(to.from, data.from), to: Math.min(to.to, data.to) });
  return html`<${Timeline} data=${data} view=${zoomed ?? data} jobs=${jobs} zoom=${zoom} zoomed=${zoomed} height=${420} />`;
}
