// Where things lie on the timeline's canvas, and how they are drawn.
import { mark, plural } from "format";
import { colour, total } from "parts";

export const GUTTER = 124;
export const MARGIN = 16;
const AXIS = 26;
const TALLEST_CORE = 26;
export const HUES = 7;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

// Round times, about 120 pixels apart.
export function marks(from, to, width) {
  const least = ((to - from) * 120) / width;
  const step =
    [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, ...STEPS].find((s) => s >= least) ??
    Math.ceil(least / 86400) * 86400;
  const zone = new Date(from * 1000).getTimezoneOffset() * 60;
  const times = [];
  for (let n = Math.ceil((from - zone) / step); n * step + zone <= to; n++) times.push(n * step + zone);
  return { times, label: (time) => mark(time + 1e-4, step) };
}

export function layOut(data, jobs, view, width, room) {
  const byId = new Map(jobs.map((job) => [job.id, job]));
  const { lanes, grid } = data;
  const [left, right] = [GUTTER, width - MARGIN];
  const cores = Math.max(1, ...lanes.map((lane) => lane.cores));
  const laneHeight = Math.min(room / Math.max(lanes.length, 1), Math.max(cores * TALLEST_CORE, 44));
  const gap = laneHeight > 24 ? 8 : laneHeight > 6 ? 1 : 0;
  const bottom = laneHeight * Math.max(lanes.length, 1);
  const cells = grid && atob(grid.cells ?? "");
  const layout = {
    ...{ data, view, width, left, right, bottom, laneHeight, gap, cells, height: bottom + AXIS },
    titleOf(bar) {
      const job = byId.get(bar.job);
      const name = job?.name || `job ${bar.job}`;
      return !bar.task || (job && total(job.counts) === 1) ? name : `${name}, task ${bar.task}`;
    },
    rowHeight: laneHeight * (grid?.lanes_per_row ?? 1),
    xOf: (time) => left + ((time - view.from) / (view.to - view.from)) * (right - left),
    timeAt: (x) => view.from + ((clamp(x, left, right) - left) / (right - left)) * (view.to - view.from),
    laneAt: (y) => clamp(Math.floor(y / laneHeight), 0, lanes.length - 1),
    boxOf(bar) {
      const core = (laneHeight - gap) / lanes[bar.lane].cores;
      const x = Math.max(layout.xOf(bar.from), left - 4);
      const w = Math.max(Math.min(layout.xOf(bar.to), right + 4) - x, 1);
      return { x, w, y: bar.lane * laneHeight + bar.core * core, h: bar.cores * core };
    },
    at({ x, y }) {
      if (x < left || x > right || y < 0 || y >= bottom || !lanes.length) return null;
      if (!grid) {
        const bar = data.bars.findLast((other) => {
          const box = layout.boxOf(other);
          return x >= box.x - 1 && x <= box.x + box.w + 1 && y >= box.y && y <= box.y + box.h;
        });
        return bar && { bar, x, y };
      }
      const time = layout.timeAt(x);
      const column = Math.min(
        Math.floor(((time - data.from) / (data.to - data.from)) * grid.columns),
        grid.columns - 1,
      );
      const row = Math.floor((y / layout.rowHeight) * grid.rows_per_lane);
      const lane = Math.floor(y / layout.rowHeight) * grid.lanes_per_row;
      return { cell: cells.charCodeAt(row * grid.columns + column), lane, time, x, y };
    },
  };
  return layout;
}

function paintBars(pen, layout, isLit) {
  const { data, laneHeight, gap, xOf } = layout;
  for (const [kind, tone] of Object.entries({ start_ups: "joining", stays: "free" })) {
    pen.fillStyle = colour(tone);
    data.lanes.forEach((lane, i) => {
      for (const [from, to] of lane[kind] ?? [])
        pen.fillRect(xOf(from), i * laneHeight, xOf(to) - xOf(from), laneHeight - gap);
    });
  }
  const hues = Array.from({ length: HUES }, (_, i) => colour(`hue${i}`));
  const fills = { failed: colour("failed"), cut_off: colour("cut_off"), canceled: colour("canceled") };
  const ink = colour("on-hue");
  // Colours tell jobs apart, or else the tasks of the one job, which may lie on several nodes.
  const oneJob = data.bars.every((bar) => bar.job === data.bars[0].job);
  for (const bar of data.bars) {
    const { x, y, w, h } = layout.boxOf(bar);
    pen.globalAlpha = isLit && !isLit(bar) ? 0.35 : 1;
    pen.fillStyle =
      fills[bar.outcome] ?? hues[(oneJob && (w > 12 || bar.cores > 1) ? bar.ordinal : bar.job - 1) % HUES];
    pen.beginPath();
    pen.roundRect(x, y, w > 3 ? w - 1 : w, h > 3 ? h - 1 : h, Math.min(w, h) > 6 ? 2 : 0);
    pen.fill();
    const fits = (text) => text && w > pen.measureText(text).width + 10;
    const label = h >= 13 && bar.attempts === 1 && [!oneJob && w > 160 && layout.titleOf(bar), bar.task].find(fits);
    if (label) {
      pen.fillStyle = ink;
      pen.fillText(label, Math.max(x, layout.left) + 5, y + h / 2);
    }
  }
  pen.globalAlpha = 1;
}

function paintGrid(pen, layout) {
  const { data, cells, rowHeight, gap, xOf } = layout;
  const { columns, rows_per_lane: rows } = data.grid;
  const image = new OffscreenCanvas(columns, Math.max(cells.length / columns, 1));
  const small = image.getContext("2d");
  const channels = (name) =>
    colour(name)
      .match(/\w\w/g)
      .map((hex) => Number.parseInt(hex, 16));
  const [free, busy, failed] = ["free", "busy", "failed"].map(channels);
  const pixels = small.createImageData(image.width, image.height);
  for (let i = 0; i < cells.length; i++) {
    const cell = cells.charCodeAt(i);
    const mixed = free.map((channel, c) => channel + ((busy[c] - channel) * (cell - 1)) / 100);
    if (cell) pixels.data.set([...(cell & 0x80 ? failed : mixed), 255], 4 * i);
  }
  small.putImageData(pixels, 0, 0);
  pen.imageSmoothingEnabled = false;
  const [x, w] = [xOf(data.from), xOf(data.to) - xOf(data.from)];
  if (!gap) return pen.drawImage(image, x, 0, w, (image.height / rows) * rowHeight);
  for (let i = 0; i * rows < image.height; i++)
    pen.drawImage(image, 0, i * rows, columns, rows, x, i * rowHeight, w, rowHeight - gap);
}

function paintLabels(pen, layout) {
  const { data, view, left, right, bottom, laneHeight, gap } = layout;
  const [text, dim, line] = ["text", "dim", "line"].map(colour);
  const every = laneHeight < 16 ? Math.ceil(24 / laneHeight) : 1;
  data.lanes.forEach((lane, i) => {
    if (i % every) return;
    let host = lane.host;
    while (pen.measureText(host).width > left - MARGIN - 8) host = `${host.slice(0, -2)}…`;
    const [y, roomy] = [i * laneHeight + Math.max((laneHeight - gap) / 2, 6), laneHeight >= 40];
    pen.fillStyle = text;
    pen.fillText(host, MARGIN, roomy ? y - 8 : y);
    pen.fillStyle = dim;
    if (roomy) pen.fillText(plural(lane.cores, "core"), MARGIN, y + 8);
  });
  const { times, label } = marks(view.from, view.to, right - left);
  pen.textAlign = "center";
  for (const time of times) {
    const x = Math.round(layout.xOf(time));
    pen.fillStyle = line;
    pen.fillRect(x, 0, 1, bottom + 4);
    pen.fillStyle = dim;
    if (x + 24 < right) pen.fillText(label(time), x, bottom + 15);
  }
  pen.textAlign = "left";
}

export function paint(canvas, layout, isLit) {
  canvas.width = layout.width * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${colour("font")}`;
  pen.textBaseline = "middle";
  paintLabels(pen, layout);
  pen.rect(layout.left, 0, layout.right - layout.left, layout.bottom);
  pen.clip();
  if (layout.data.grid) paintGrid(pen, layout);
  else paintBars(pen, layout, isLit);
}
