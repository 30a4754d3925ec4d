// Large values: which workers hold them, and which are on their way.
import { bytes, plural } from "format";
import { Card, html, Table } from "parts";

const SHOWN = 100;

export function Copies({ copies }) {
  if (!copies.count) return "";
  const notes = [
    plural(copies.count, "value"),
    copies.only_copy_bytes > 0 && `${bytes(copies.only_copy_bytes)} nowhere else`,
    copies.spilled_bytes > 0 && `${bytes(copies.spilled_bytes)} spilled`,
  ];
  return html`<b>${bytes(copies.bytes)}</b><div class="note">${notes.filter(Boolean).join(" · ")}</div>`;
}

const origin = ({ source, from }) => ({ none: "waits for a source", worker: from, server: "the server" })[source];

// Each holder has a host, and a list of transfers.
export function Transfers({ holders }) {
  const rows = holders.flatMap(({ host, transfers }) => transfers.map((transfer) => ({ ...transfer, to: host })));
  if (!rows.length) return null;
  const columns = [
    ["Job", (transfer) => html`<a href="#/jobs/${transfer.job}">${transfer.job}</a>`],
    ["Value", (transfer) => (transfer.task ? `the result of task ${transfer.task}` : "an argument or a file")],
    ["Size", (transfer) => transfer.bytes > 0 && bytes(transfer.bytes), "number"],
    ["From", origin],
    ["To", (transfer) => transfer.to, "wide"],
  ];
  return html`<${Card} title="Transfers">
    <div class="bounded"><${Table} columns=${columns} rows=${rows.slice(0, SHOWN)} /></div>
    ${rows.length > SHOWN && html`<p class="foot">These are ${SHOWN} of ${plural(rows.length, "transfer")}.</p>`}
  <//>`;
}

export function Values({ title, values }) {
  if (!values) return null;
  const holders = values.holders.filter((holder) => holder.count > 0);
  const columns = [
    ["Worker", (holder) => holder.worker, "number dim"],
    ["Host", (holder) => holder.host],
    ["Holds", (holder) => html`<${Copies} copies=${holder} />`, "wide"],
  ];
  return html`
    ${
      holders.length + values.stored_bytes + values.lost_bytes > 0 &&
      html`<${Card} title=${title}>
        ${holders.length > 0 && html`<div class="bounded"><${Table} columns=${columns} rows=${holders.slice(0, SHOWN)} /></div>`}
        ${values.stored_bytes > 0 && html`<p class="foot">The cluster's directory holds ${bytes(values.stored_bytes)}.</p>`}
        ${values.lost_bytes > 0 && html`<p class="foot">${bytes(values.lost_bytes)} was lost, and is made again if it is needed.</p>`}
      <//>`
    }
    <${Transfers} holders=${values.holders} />
  `;
}
