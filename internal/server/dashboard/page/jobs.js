// The first view: is it moving?
import { between, count, duration, percent, plural, quoted, rate } from "format";
import { HUES } from "paint";
import { Card, Empty, html, Progress, State, Table, Tiles, total, withCode } from "parts";
import { useState } from "preact-hooks";
import { LiveTimeline } from "timeline";

const FEW = 8;

export const jobTitle = (job) => job.name || `job ${job.id}`;
export const jobRate = (job) => (!job.ended && job.rate > 1e-5 ? rate(job.rate) : "");
export const jobLeft = (job) => (!job.ended && job.seconds_left ? duration(Math.max(job.seconds_left, 1)) : "");

export function JobTable({ overview, linked }) {
  const [all, showAll] = useState(!linked);
  const name = (job) =>
    linked ? html`<a href="#/jobs/${job.id}">${jobTitle(job)}</a>` : html`<b>${jobTitle(job)}</b>`;
  const progress = (job) => html`
    <${Progress} counts=${job.counts} />${job.reason && html`<div class="note">${withCode(job.reason)}</div>`}
  `;
  const columns = [
    [
      "Job",
      (job) => html`<span class="swatch" style=${{ "--tone": `var(--hue${(job.id - 1) % HUES})` }}>${job.id}</span>`,
      "dim minor",
    ],
    ["Name", name, "name"],
    ["State", (job) => html`<${State} state=${job.state} />`, "minor"],
    ["Progress", progress, "progress"],
    [
      "Done",
      (job) => html`${count(job.counts.done)} <span class="dim">of ${count(total(job.counts))}</span>`,
      "number",
    ],
    ["Running", (job) => (job.counts.running ? count(job.counts.running) : ""), "number minor"],
    ["Failed", (job) => (job.counts.failed ? count(job.counts.failed) : ""), "number bad"],
    ["Rate", jobRate, "number minor"],
    ["Time", (job) => between(job.submitted, job.ended ?? overview.now), "number minor"],
    ["Left", jobLeft, "number"],
  ];
  const hidden = overview.all_jobs - overview.jobs.length;
  const tools =
    linked &&
    overview.jobs.length > FEW &&
    html`<button type="button" onClick=${() => showAll(!all)}>${all ? "Show fewer" : `Show ${count(overview.jobs.length - FEW)} more`}</button>`;
  return html`<${Card} title="Jobs" tools=${tools}>
    <${Table} columns=${columns} rows=${all ? overview.jobs : overview.jobs.slice(0, FEW)} id=${(job) => job.id} />
    ${all && hidden > 0 && html`<p class="foot"><code>sortie status</code> lists ${count(hidden)} more.</p>`}
  <//>`;
}

export const countTiles = (counts) => [
  { label: "Running", value: count(counts.running) },
  { label: "Waiting", value: count(counts.waiting) },
  { label: "Done", value: count(counts.done), note: percent(counts.done, total(counts)) },
  { label: "Failed", value: count(counts.failed), tone: counts.failed ? "bad" : "" },
];

export function Jobs({ overview }) {
  const cores = { label: "Cores in use", value: count(overview.used_cpus), note: `of ${count(overview.cpus)}` };
  if (!overview.jobs.length) {
    return html`<div class="card">
      <${Empty} title="No jobs yet">
        <p>Submit one from a shell on ${overview.server.host}, and it shows here at once:</p>
        <pre>sortie submit --dir ${quoted(overview.dir)} --array 1-20 -- sleep 2</pre>
        <p class="dim">The cluster has ${plural(overview.cpus, "core")} now.</p>
      <//>
    </div>`;
  }
  return html`
    <${Tiles} tiles=${[...countTiles(overview.counts), cores]} />
    <${JobTable} overview=${overview} linked />
    <${LiveTimeline} overview=${overview} />
  `;
}
