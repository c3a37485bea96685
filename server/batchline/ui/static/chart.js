// One uPlot chart with a caption, in the page's colours and as wide as its place.
import { h } from "./dom.js";
import { KEPT_SECONDS } from "./history.js";

const HEIGHT = 132;
const MIN_SPAN_SECONDS = 30;
// A time any nearer to the right edge would be cut off.
const EDGE_PIXELS = 14;
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

// uPlot calls these on each draw, so a change of theme needs only a redraw.
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

const axis = (own) => ({
  stroke: colour("muted"),
  font: "11px system-ui, sans-serif",
  grid: { stroke: colour("line"), width: 1 },
  ticks: { show: false },
  gap: 4,
  ...own,
});

function chart(parent, title, { x, xAxis, series, format, least, steps, legend }) {
  const headline = h("strong");
  const place = h("div.plot");
  parent.append(h("figure", h("figcaption", h("span.muted", title), headline), place));
  const options = {
    width: 200,
    height: HEIGHT,
    padding: [8, 12, 0, 0],
    legend: { show: legend, markers: { stroke: (plot, at) => `var(--${plot.series[at].tone})` } },
    cursor: { show: legend, y: false, drag: { x: false } },
    scales: { x, y: { range: (_, low, high) => [0, Math.max(high * 1.1, least)] } },
    axes: [
      axis({ size: 20, grid: { show: false }, ...xAxis }),
      axis({ size: 48, space: 26, incrs: steps, values: (_, ticks) => ticks.map(format) }),
    ],
    series: [{}, ...series],
  };
  const plot = new uPlot(options, [[], ...series.map(() => [])], place);
  new ResizeObserver(() => place.clientWidth && plot.setSize({ width: place.clientWidth, height: HEIGHT })).observe(place);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (text, data) => {
    headline.textContent = text;
    plot.setData(data);
  };
}

/** Returns a function of a headline and columns: the times, and then one for each line. */
export function timeChart(parent, title, lines, options) {
  const range = (plot) => {
    const now = Date.now() / 1000;
    return [Math.max(now - KEPT_SECONDS, Math.min(plot.data[0][0] ?? now, now - MIN_SPAN_SECONDS)), now];
  };
  const series = lines.map(({ label, tone, dash }) => ({
    label,
    tone,
    dash,
    stroke: colour(tone),
    width: 1.5,
    // A lone request has no neighbour to draw a line to.
    points: { show: false, size: 4, fill: colour(tone), filter: (plot, at) => isolated(plot.data[at]) },
    value: (_, value) => (value == null ? "" : options.format(value)),
  }));
  const fits = (plot, time) => plot.valToPos(plot.scales.x.max, "x") - plot.valToPos(time, "x") > EDGE_PIXELS;
  const values = (plot, ticks) => ticks.map((time) => (fits(plot, time) ? CLOCK.format(time * 1000) : ""));
  const xAxis = { space: 80, values };
  return chart(parent, title, { x: { range }, xAxis, series, legend: true, ...options });
}

function isolated(values) {
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

/** Returns a function of a headline and a value for each label. */
export function barChart(parent, title, labels, options) {
  const places = [...labels.keys()];
  const draw = chart(parent, title, {
    x: { time: false, range: [-0.6, labels.length - 0.4] },
    xAxis: { space: 40, incrs: [1, 2, 3], values: (_, ticks) => ticks.map((at) => labels[at]) },
    series: [{ fill: colour("accent"), width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.75] }) }],
    legend: false,
    ...options,
  });
  return (text, values) => draw(text, [places, values]);
}
