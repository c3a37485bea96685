// Line and bar charts in SVG. Places are shares of the plot, so the browser does all resizing and theming.
import { fill, h } from "./dom.js";
import { KEPT_SECONDS } from "./history.js";

const MIN_SPAN_SECONDS = 30;
const MOST_STEPS = 4;
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const percent = (share) => `${100 * share}%`;
const below = (share, text, anchor = "middle") => svg("text", { x: percent(share), y: "100%", dy: 15, "text-anchor": anchor }, text);

/** Round values from 0 to at least `highest`. */
export function ticks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 2));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((each) => each * MOST_STEPS >= highest);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, at) => at * step);
}

/** `marks` is given the function from a value to its place, which is 0 at the top and 1 at the bottom. */
function chart(parent, title, { format, least }, legend) {
  const headline = h("strong");
  const plot = svg("svg", { role: "img", "aria-label": title });
  parent.append(h("figure", h("figcaption", h("span.muted", title), headline), h("div.plot", plot), legend));
  const draw = (text, values, marks) => {
    const levels = ticks(Math.max(least, ...values));
    const place = (value) => 1 - value / levels.at(-1);
    const grid = levels.flatMap((level) => {
      const y = percent(place(level));
      return [svg("line", { x2: "100%", y1: y, y2: y }), svg("text", { x: -6, y, dy: 4, "text-anchor": "end" }, format(level))];
    });
    headline.textContent = text;
    fill(plot, grid, marks(place));
  };
  return [plot, draw];
}

/** A null leaves a gap. */
export function outline(xs, ys) {
  const piece = (y, at) => (y == null ? "" : `${ys[at - 1] == null ? "M" : "L"}${xs[at]} ${y}`);
  return ys.map(piece).join("");
}

/** A lone request has no neighbour to draw a line to. */
function dots(xs, ys, tone) {
  const isAlone = (at) => ys[at] != null && ys[at - 1] == null && ys[at + 1] == null;
  return xs.map((x, at) => isAlone(at) && svg("circle", { class: `${tone}-line`, cx: percent(x), cy: percent(ys[at]), r: 2.5 }));
}

/** Returns a function of a headline and columns: the times, and then one for each line. */
export function timeChart(parent, title, lines, options) {
  const readings = lines.map(() => h("span"));
  const legend = h("div.legend", lines.map(({ label, tone }, at) => h("span", h(`i.${tone}-line`), label, readings[at])));
  const [plot, draw] = chart(parent, title, options, legend);
  let shown, pointer;

  function redraw() {
    const [text, [times, ...columns]] = shown;
    const now = Date.now() / 1000;
    const start = Math.max(now - KEPT_SECONDS, Math.min(times[0] ?? now, now - MIN_SPAN_SECONDS));
    const xs = times.map((time) => (time - start) / (now - start));
    const distances = xs.map((x) => Math.abs(x - pointer));
    const chosen = distances.indexOf(Math.min(...distances));
    readings.forEach((reading, at) => fill(reading, columns[at][chosen] != null && options.format(columns[at][chosen])));
    draw(text, columns.flat(), (place) => {
      const heights = columns.map((values) => values.map((value) => (value === null ? null : place(value))));
      const paths = heights.map((ys, at) => svg("path", { class: `${lines[at].tone}-line`, d: outline(xs, ys) }));
      return [
        svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...paths),
        heights.map((ys, at) => dots(xs, ys, lines[at].tone)),
        below(0, CLOCK.format(start * 1000), "start"),
        below(1, CLOCK.format(now * 1000), "end"),
        chosen >= 0 && svg("line", { class: "cursor", x1: percent(xs[chosen]), x2: percent(xs[chosen]), y2: "100%" }),
      ];
    });
  }

  const point = (share) => {
    pointer = share;
    if (shown) redraw();
  };
  plot.addEventListener("pointermove", ({ clientX }) => point((clientX - plot.getBoundingClientRect().left) / plot.clientWidth));
  plot.addEventListener("pointerleave", () => point(undefined));
  return (...given) => {
    shown = given;
    redraw();
  };
}

/** Returns a function of a headline and a value for each label. */
export function barChart(parent, title, labels, options) {
  const [, draw] = chart(parent, title, options);
  const slot = 1 / labels.length;
  const bar = (place, value, at) => [
    svg(
      "rect",
      { x: percent((at + 0.125) * slot), width: percent(0.75 * slot), y: percent(place(value)), height: percent(1 - place(value)) },
      svg("title", {}, `${labels[at]}: ${options.format(value)}`),
    ),
    at % 3 === 0 && below((at + 0.5) * slot, labels[at]),
  ];
  return (text, values) => draw(text, values, (place) => values.map((value, at) => bar(place, value, at)));
}
