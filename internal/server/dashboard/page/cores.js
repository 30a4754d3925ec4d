// Cores paid against cores used, over time.
import { clock, tenths } from "format";
import { GUTTER, MARGIN, marks } from "paint";
import { Card, colour, html, Legend, useTheme, useWidth } from "parts";
import { useLayoutEffect, useRef, useState } from "preact-hooks";
import uPlot from "uplot";

const SERIES = [
  { name: "paid", tone: "free", edge: "dim", text: "paid" },
  { name: "used", tone: "reserved", edge: "busy", text: "reserved by tasks" },
  { name: "busy", tone: "busy", text: "CPU time of ended tasks" },
];

function options(width, zoom, point) {
  const axis = {
    stroke: colour("dim"),
    font: `12px ${colour("font")}`,
    grid: { stroke: colour("line"), width: 1 },
    ticks: { show: false },
  };
  const marksOf = ({ scales: { x } }) => marks(x.min, x.max, width - GUTTER - MARGIN);
  const labels = (chart, times) =>
    times.map((time) => (chart.valToPos(time, "x") + 24 < width - GUTTER - MARGIN ? marksOf(chart).label(time) : ""));
  return {
    width,
    height: 150,
    padding: [8, MARGIN, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { setScale: false } },
    scales: { x: { time: false }, y: { range: (_chart, _least, most) => [0, Math.max(most * 1.05, 1)] } },
    axes: [
      { ...axis, size: 26, splits: (chart) => marksOf(chart).times, values: labels },
      { ...axis, size: GUTTER },
    ],
    series: [
      {},
      ...SERIES.map(({ tone, edge }) => ({
        fill: colour(tone),
        stroke: edge && colour(edge),
        width: edge ? 1 : 0,
        points: { show: false },
        paths: uPlot.paths.stepped({ align: 1 }),
      })),
    ],
    hooks: {
      setCursor: [(chart) => point(chart.cursor.idx)],
      setSelect: [
        (chart) => {
          const { left, width } = chart.select;
          if (width > 5) zoom({ from: chart.posToVal(left, "x"), to: chart.posToVal(left + width, "x") });
          chart.setSelect({ left: 0, width: 0 }, false);
        },
      ],
    },
  };
}

export function CoresChart({ data, view, zoom }) {
  const [frame, width] = useWidth();
  const theme = useTheme();
  const [column, point] = useState(null);
  const latest = useRef({}).current;
  latest.zoom = zoom;
  useLayoutEffect(() => {
    if (!width) return;
    latest.chart = new uPlot(
      options(width, (to) => latest.zoom(to), point),
      [[], [], [], []],
      frame.current,
    );
    return () => latest.chart.destroy();
  }, [width, theme]);

  const timeOf = (i) => data.from + (i * (data.to - data.from)) / data.paid.length;
  const values = SERIES.map(({ name }) => [...data[name], data[name].at(-1)]);
  useLayoutEffect(() => {
    latest.chart?.batch((chart) => {
      chart.setData([values[0].map((_, i) => timeOf(i)), ...values]);
      chart.setScale("x", { min: view.from, max: view.to });
    });
  }, [data, view, width, theme]);

  const pointed = typeof column === "number";
  const mean = (list) => list.reduce((sum, value) => sum + value) / list.length;
  const entries = SERIES.map(({ tone, text }, i) => [
    tone,
    html`<b>${tenths(pointed ? values[i][column] : mean(values[i]))}</b> ${text}`,
  ]);
  const tools = html`<span class="dim">${pointed ? `At ${clock(timeOf(column))}` : "On average"}</span><${Legend} entries=${Object.fromEntries(entries)} />`;
  return html`<${Card} title="Cores paid and used" tools=${tools}><div class="chart" ref=${frame} /><//>`;
}
