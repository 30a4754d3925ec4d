// The timeline's canvas, and what the pointer and the keys do on it.
import { clock, count, duration, plural, words } from "format";
import { layOut, paint } from "paint";
import { html, useTheme, useWidth } from "parts";
import { useLayoutEffect, useMemo, useRef, useState } from "preact-hooks";

const LEAST_DRAG = 6;
const LEAST_SECONDS = 0.01;

const same = (a, b) => a && b && a.job === b.job && a.ordinal === b.ordinal && a.from === b.from;

function describeBar(bar, { data, titleOf }) {
  const parts = data.bars.filter((other) => same(bar, other));
  const cores = parts.reduce((sum, part) => sum + part.cores, 0);
  const nodes = new Set(parts.map((part) => part.lane)).size;
  return [
    titleOf(bar) + (bar.attempts > 1 ? ` and ${count(bar.attempts - 1)} more short ones` : ""),
    `${plural(cores, "core")} on ${nodes > 1 ? `${nodes} nodes` : data.lanes[bar.lane].host}`,
    `${words(bar.outcome)}, ${duration(bar.to - bar.from)} from ${clock(bar.from)}`,
  ];
}

function describeCell({ lane, time, cell }, data) {
  const group = data.lanes.slice(lane, lane + data.grid.lanes_per_row);
  return [
    group.length > 1 ? `${group[0].host} to ${group.at(-1).host}` : group[0].host,
    cell & 0x7f ? `${(cell & 0x7f) - 1}% of cores in use${cell & 0x80 ? ", and a failure" : ""}` : "no worker",
    clock(time),
  ];
}

export function Lanes({ data, jobs, view, zoom, height, live }) {
  const [frame, width] = useWidth();
  const canvas = useRef();
  const theme = useTheme();
  const [picked, pick] = useState(null); // a bar or a cell, with x and y
  const [drag, setDrag] = useState(null);
  const layout = useMemo(() => layOut(data, jobs, view, width, height), [data, view, width, height]);
  const lit = data.bars?.find((bar) => same(bar, picked?.bar));
  useLayoutEffect(() => {
    if (width) paint(canvas.current, layout, lit && ((bar) => same(bar, lit)));
  }, [layout, theme, lit]);

  const zoomTo = (from, to, lanes) => to - from >= LEAST_SECONDS && zoom({ from, to, ...(live && lanes) });
  const lanesBetween = (first, last) => ({ first_lane: data.first_lane + first, lanes: last - first + 1 });
  const open = (target) => {
    if (live && target?.bar?.task) location.hash = `#/jobs/${target.bar.job}/${target.bar.ordinal}`;
    else if (live && target?.cell !== undefined) {
      const reach = (view.to - view.from) / 20;
      zoomTo(target.time - reach, target.time + reach, lanesBetween(Math.max(target.lane - 4, 0), target.lane + 4));
    }
  };

  const pointOf = (event) => ({ x: event.offsetX, y: event.offsetY });
  const press = (event) => {
    if (event.button) return;
    canvas.current.setPointerCapture(event.pointerId);
    setDrag({ start: pointOf(event), end: pointOf(event) });
  };
  const move = (event) => {
    if (drag) setDrag({ ...drag, end: pointOf(event) });
    else pick(layout.at(pointOf(event)));
  };
  // A drag that stays level zooms in time alone.
  const box = drag && {
    left: Math.min(drag.start.x, drag.end.x),
    width: Math.abs(drag.start.x - drag.end.x),
    ...(live && Math.abs(drag.start.y - drag.end.y) > 3 * LEAST_DRAG
      ? { top: Math.min(drag.start.y, drag.end.y), height: Math.abs(drag.start.y - drag.end.y) }
      : { top: 0, height: layout.bottom }),
  };
  const release = () => {
    if (!drag) return;
    setDrag(null);
    pick(null);
    if (box.width < LEAST_DRAG) return open(layout.at(drag.start));
    const lanes = box.top > 0 && lanesBetween(layout.laneAt(box.top), layout.laneAt(box.top + box.height));
    zoomTo(layout.timeAt(box.left), layout.timeAt(box.left + box.width), lanes);
  };

  const step = (by) => {
    if (data.grid) {
      const y = Math.min(Math.max((picked?.y ?? 0) + by * layout.rowHeight, 1), layout.bottom - 1);
      return pick(layout.at({ x: (layout.left + layout.right) / 2, y }));
    }
    const bars = data.bars.filter((bar) => bar.to >= view.from && bar.from <= view.to).sort((a, b) => a.from - b.from);
    const bar = bars.at(lit ? (bars.indexOf(lit) + by) % bars.length : Math.min(by, 0));
    const next =
      same(bar, lit) && by > 0 ? (bars.slice(bars.indexOf(lit)).find((other) => !same(other, lit)) ?? bars[0]) : bar;
    if (next) pick({ bar: next, ...layout.boxOf(next) });
  };
  const key = (event) => {
    const quarter = (view.to - view.from) / 4;
    const closer = () => zoomTo(view.from + quarter, view.to - quarter);
    const action = {
      "+": closer,
      "=": closer,
      "-": () => zoomTo(view.from - 2 * quarter, view.to + 2 * quarter),
      ArrowLeft: () => zoomTo(view.from - quarter, view.to - quarter),
      ArrowRight: () => zoomTo(view.from + quarter, view.to + quarter),
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      Enter: () => open(picked),
      Escape: () => zoom(null),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };

  const lines = lit ? describeBar(lit, layout) : data.grid && data.lanes[picked?.lane] && describeCell(picked, data);
  const side = picked?.x > width / 2 ? { right: width - picked.x + 12 } : { left: picked?.x + 12 };
  return html`<div class="lanes" ref=${frame}>
    <canvas ref=${canvas} tabindex="0" role="application" aria-label="Timeline of ${plural(data.lanes.length, "node")}"
      style=${{ width, height: layout.height, cursor: live && lit ? "pointer" : "crosshair" }}
      onPointerDown=${press} onPointerMove=${move} onPointerUp=${release} onPointerCancel=${() => setDrag(null)}
      onPointerLeave=${() => pick(null)} onBlur=${() => pick(null)} onKeyDown=${key} />
    ${box?.width >= LEAST_DRAG && html`<div class="selection" style=${box} />`}
    <div role="status">
      ${lines && !drag && html`<div class="tip" style=${{ ...side, top: picked.y + 12 }}>${lines.map((line) => html`<div>${line}</div>`)}</div>`}
    </div>
  </div>`;
}
