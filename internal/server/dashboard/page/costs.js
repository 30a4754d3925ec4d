// Where the node-hours went, and what to do about it.
import { bytes, count, duration, figure, percent, tenths } from "format";
import { Card, Empty, html, Legend, Pending, Stack, Table, Tiles, withCode } from "parts";
import { usePoll } from "server";

const PARTS = { used: "Used", start_up: "Start-up", gaps: "Gaps", idle_tail: "Idle tail" };

const hours = (split, part) => split[`${part}_node_hours`];

function Split({ split }) {
  const parts = Object.fromEntries(Object.keys(PARTS).map((part) => [part, hours(split, part)]));
  const label = Object.entries(PARTS).map(
    ([part, name]) => `${name} ${percent(hours(split, part), split.paid_node_hours)}`,
  );
  return html`<${Stack} parts=${parts} whole=${split.paid_node_hours} label=${label.join(", ")} />`;
}

export function Summary({ report }) {
  const { total, pools, advice } = report;
  if (!total.paid_node_hours) {
    return html`<div class="card"><${Empty} title="Nothing is paid yet"><p>Node-hours count from the first worker or block.</p><//></div>`;
  }
  const tiles = Object.entries(PARTS).map(([part, label]) => ({
    label,
    value: percent(hours(total, part), total.paid_node_hours),
    note: `${figure(hours(total, part))} node-h`,
  }));
  const columns = [
    ["Pool", (pool) => pool.pool || "outside blocks"],
    ["Blocks", (pool) => pool.blocks || "", "number"],
    ["Split", (pool) => html`<${Split} split=${pool} />`, "wide"],
    ...Object.entries({ paid: "Paid", ...PARTS }).map(([part, name]) => [
      name,
      (pool) => figure(hours(pool, part)),
      "number",
    ]),
  ];
  return html`
    <${Tiles} tiles=${[{ label: "Paid", value: figure(total.paid_node_hours), note: "node-hours" }, ...tiles]} />
    <${Card} title="Node-hours" tools=${html`<${Legend} entries=${PARTS} />`}>
      <${Table} columns=${columns} rows=${pools} />
      <p class="foot">
        Start-up is a node's time before its worker joined, and its idle tail the time after its last task. Gaps are the
        free cores between those.
      </p>
    <//>
    <${Card} title="Advice">
      ${
        advice.length
          ? html`<ol class="advice">${advice.map((one) => html`<li><b>${one.finding}</b> ${withCode(one.remedy)}</li>`)}</ol>`
          : html`<p class="empty">Nothing stands out.</p>`
      }
    <//>
  `;
}

export function Steps({ steps }) {
  const ifMeasured = (write) => (step) => step.measured > 0 && write(step);
  const columns = [
    ["Work", (step) => step.name, "wide text"],
    ["Node-hours", (step) => figure(step.node_hours), "number"],
    ["Attempts", (step) => count(step.attempts), "number"],
    ["Mean time", (step) => duration(step.seconds), "number"],
    ["Cores reserved", (step) => tenths(step.cores), "number"],
    ["Cores used", ifMeasured((step) => tenths(step.busy_cores)), "number"],
    ["GPUs reserved", (step) => step.gpus > 0 && tenths(step.gpus), "number"],
    ["Memory reserved", (step) => step.mem > 0 && bytes(step.mem), "number"],
    ["Peak memory", (step) => step.peak_mem > 0 && bytes(step.peak_mem), "number"],
  ];
  return (
    steps.length > 0 &&
    html`<${Card} title="Reserved and used"><div class="bounded"><${Table} columns=${columns} rows=${steps} /></div><p class="foot">Use is known once attempts have ended. The Workers view of the dashboard shows that of running ones.</p><//>`
  );
}

export function Costs() {
  const { data: report, error } = usePoll("report", { every: 5000 });
  if (!report) return html`<${Pending} error=${error} />`;
  return html`<${Summary} report=${report} /><${Steps} steps=${report.steps} />`;
}
