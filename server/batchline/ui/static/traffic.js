// The four live charts.
import { barChart, timeChart } from "./chart.js";
import { byId, fill, h, whenChanged } from "./dom.js";
import { counted, duration, number } from "./format.js";
import { intervals, merged, percentile } from "./history.js";

const HEADLINE_SECONDS = 60;
const PERCENTILES = [
  { label: "p50", share: 0.5, tone: "accent" },
  { label: "p90", share: 0.9, tone: "second" },
  { label: "p99", share: 0.99, tone: "muted" },
];

const part = byId("part");
let charts;
let redraw;

function makeCharts(bounds) {
  const parent = byId("charts");
  const counts = { format: number, least: 2 };
  const outcomes = [{ label: "answered", tone: "accent" }, { label: "failed", tone: "bad" }];
  return {
    throughput: timeChart(parent, "Throughput", outcomes, counts),
    latency: timeChart(parent, "Latency, estimated", PERCENTILES, { format: duration, least: 1e-4 }),
    batches: barChart(parent, "Batch size", [...bounds.rows.map((rows) => (rows > 2 ? `≤${rows}` : `${rows}`)), "more"], counts),
    queue: timeChart(parent, "Queue depth", [{ label: "waiting", tone: "accent" }], counts),
  };
}

const offerParts = whenChanged((names) => {
  fill(part, names.map((name) => h("option", { value: name }, name)));
  byId("part-picker").hidden = names.length < 2;
});

function draw(all, bounds) {
  const recent = merged(all, HEADLINE_SECONDS);
  const columns = (...readers) => [(each) => each.time, ...readers].map((read) => all.map((each) => read(each) ?? null));
  const latency = (share) => (each) => percentile(share, each?.latencies, bounds.seconds);
  const batches = recent?.batches ?? [0, ...bounds.rows].fill(0);
  const [median, tail] = [0.5, 0.99].map((share) => latency(share)(recent));
  charts.throughput(
    recent ? `${number(recent.answered)} requests/s` : "–",
    columns((each) => each.answered, (each) => each.failed || null),
  );
  charts.latency(
    median ? `p50 ${duration(median)} · p99 ${duration(tail)}` : "–",
    columns(...PERCENTILES.map(({ share }) => latency(share))),
  );
  charts.batches(
    batches.at(-1) ? `mean ${counted(Number((recent.rows / batches.at(-1)).toPrecision(3)), "row")}` : "–",
    batches.map((count, at) => count - (batches[at - 1] ?? 0)),
  );
  charts.queue(recent ? `peak ${number(recent.queue)}` : "–", columns((each) => each.queue));
}

export function showTraffic(model, bounds) {
  charts ??= makeCharts(bounds);
  offerParts(model.meters.map(({ name }) => name));
  redraw = () => draw(intervals(model, part.value), bounds);
  redraw();
}

part.addEventListener("change", () => redraw());
