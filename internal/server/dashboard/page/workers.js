// The machines: what tasks reserve and really use, and the blocks that they come from.
import { between, bytes, count, figure, plural, quoted, tenths } from "format";
import { Card, Empty, html, Legend, Pending, Stack, State, Table, Tiles } from "parts";
import { useState } from "preact-hooks";
import { usePoll } from "server";
import { Copies, Transfers } from "values";

const SHOWN = 100;
const holdsValues = (worker) => worker.values.count > 0;

function Meter({ busy, reserved, whole, write }) {
  if (!whole) return "";
  const known = typeof busy === "number";
  const label = `${known ? `${write(busy)} really used, ` : ""}${write(reserved)} reserved, of ${write(whole)}`;
  const within = Math.min(busy ?? 0, reserved || whole); // most tasks state no memory, which is no fault
  const parts = { busy: within, reserved: reserved - within, beyond: Math.min(busy ?? 0, whole) - within };
  return html`
    <${Stack} parts=${parts} whole=${whole} label=${label} />
    <div class="note" aria-hidden="true">${known && html`<b>${write(busy)}</b> used · `}${write(reserved)} reserved of ${write(whole)}</div>
  `;
}

export function Blocks({ blocks, now }) {
  const columns = [
    ["Block", (block) => block.id, "number dim"],
    ["Pool", (block) => block.pool],
    ["State", (block) => html`<${State} state=${block.state} />`],
    ["Scheduler's id", (block) => block.scheduler_id, "clipped"],
    ["Nodes", (block) => block.nodes, "number"],
    ["Queued", (block) => between(block.requested, block.started ?? block.ended ?? now), "number"],
    ["Ran", (block) => block.started && between(block.started, block.ended ?? now), "number"],
    ["Time left", (block) => !block.ended && block.ends && between(now, block.ends), "number"],
    ["Node-hours", (block) => figure(block.node_hours), "number"],
    ["Note", (block) => block.reason, "wide text dim"],
  ];
  const rows = blocks.toSorted((a, b) => Boolean(a.ended) - Boolean(b.ended) || b.id - a.id);
  return html`<${Card} title="Blocks"><div class="bounded"><${Table} columns=${columns} rows=${rows} id=${(block) => block.id} /></div><//>`;
}

function WorkerTable({ workers, now }) {
  const [filter, setFilter] = useState("");
  const troubled = (worker) => ["absent", "set_aside"].includes(worker.state);
  const rows = workers
    .filter((worker) =>
      `${worker.host} ${worker.pool} ${worker.state}`.toLowerCase().includes(filter.trim().toLowerCase()),
    )
    .sort((a, b) => troubled(b) - troubled(a));
  const meter = (kind, write) => (worker) =>
    html`<${Meter} busy=${worker.load?.[kind]} reserved=${worker[`used_${kind}`]} whole=${worker[kind]} write=${write} />`;
  const columns = [
    ["Worker", (worker) => worker.id, "number dim"],
    [
      "Host",
      (worker) => html`<b>${worker.host}</b>${worker.reason && html`<div class="note">${worker.reason}</div>`}`,
      "name",
    ],
    ["State", (worker) => html`<${State} state=${worker.state} />`],
    ["Cores", meter("cpus", tenths), "meter"],
    ["Memory", meter("mem", bytes), "meter"],
    workers.some((worker) => worker.gpus) && ["GPUs", meter("gpus", tenths), "meter"],
    workers.some(holdsValues) && ["Large values", (worker) => html`<${Copies} copies=${worker.values} />`],
    workers.some((worker) => worker.block) && ["Block", (worker) => worker.block && `${worker.block} (${worker.pool})`],
    workers.some((worker) => worker.ends) && [
      "Time left",
      (worker) => worker.ends && between(now, worker.ends),
      "number",
    ],
  ].filter(Boolean);
  const tools = html`
    <${Legend} entries=${{ busy: "really used", reserved: "reserved", beyond: "more than reserved" }} />
    <input type="search" aria-label="Filter the workers" placeholder="Host, pool or state" onInput=${(event) => setFilter(event.target.value)} />
  `;
  return html`<${Card} title="Workers" tools=${tools}>
    <${Table} columns=${columns} rows=${rows.slice(0, SHOWN)} id=${(worker) => worker.id} />
    ${!rows.length && html`<p class="empty">No worker matches.</p>`}
    ${rows.length > SHOWN && html`<p class="foot">These are ${SHOWN} of ${plural(rows.length, "worker")}. Filter them to see others.</p>`}
  <//>`;
}

export function Workers({ now, dir }) {
  const { data: workers, error } = usePoll("workers?load=1", { every: 2000 });
  const { data: blocks } = usePoll("blocks", { every: 2000 });
  if (!workers) return html`<${Pending} error=${error} />`;
  const sum = (read) => workers.reduce((total, worker) => total + (read(worker) ?? 0), 0);
  const tile = (label, read, kind, write) => ({
    label,
    value: workers.some((worker) => read(worker) !== undefined) ? write(sum(read)) : "…",
    note: `of ${write(sum((worker) => worker[kind]))}`,
  });
  const tiles = [
    { label: "Workers", value: count(workers.length) },
    tile("Cores reserved", (worker) => worker.used_cpus, "cpus", count),
    tile("Cores really used", (worker) => worker.load?.cpus, "used_cpus", tenths),
    tile("Memory really used", (worker) => worker.load?.mem, "mem", bytes),
    workers.some((worker) => worker.gpus) && tile("GPUs reserved", (worker) => worker.used_gpus, "gpus", tenths),
    workers.some(holdsValues) && { label: "Large values held", value: bytes(sum((worker) => worker.values.bytes)) },
  ].filter(Boolean);
  return html`
    ${workers.length > 0 && html`<${Tiles} tiles=${tiles} />`}
    ${blocks?.length > 0 && html`<${Blocks} blocks=${blocks} now=${now} />`}
    ${
      workers.length
        ? html`<${WorkerTable} workers=${workers} now=${now} />`
        : html`<div class="card"><${Empty} title="No workers now">
            <p>A site file's pools supply them when tasks wait. To add a machine by hand, run this on it:</p>
            <pre>sortie worker --dir ${quoted(dir)}</pre>
          <//></div>`
    }
    <${Transfers} holders=${workers.map(({ host, values }) => ({ host, ...values }))} />
  `;
}
