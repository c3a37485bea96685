// The list of models.
import { badges, status } from "./badges.js";
import { byId, fill, h, whenChanged } from "./dom.js";
import { number } from "./format.js";
import { latest } from "./history.js";

const FILTER_FROM = 12;

const list = byId("model-list");
const filter = byId("filter");
let rows = [];

export function modelLink({ name, version }, ...children) {
  return h("a", { href: `#${new URLSearchParams({ model: name, ...(version && { version }) })}` }, children);
}

function row(name, version, hasSiblings) {
  const rate = h("span.rate.muted");
  const marks = h("span.marks");
  const title = h("span.name", name, hasSiblings && h("span.muted", ` v${version}`));
  const link = modelLink({ name, version: hasSiblings && version }, title, rate, marks);
  return { name, link, rate, item: h("li", link), mark: whenChanged((now) => fill(marks, badges(now))) };
}

function applyFilter() {
  const wanted = filter.hidden ? "" : filter.value.toLowerCase();
  for (const { name, item } of rows) item.hidden = !name.toLowerCase().includes(wanted);
}

const build = whenChanged((keys) => {
  const focused = rows.find(({ link }) => link === document.activeElement);
  rows = keys.map(([name, version], at) => row(name, version, [keys[at - 1]?.[0], keys[at + 1]?.[0]].includes(name)));
  fill(list, rows.map(({ item }) => item));
  filter.hidden = rows.length < FILTER_FROM;
  applyFilter();
  rows.find(({ name }) => name === focused?.name)?.link.focus();
});

export function showModels(models, chosen) {
  build(models.map(({ name, version }) => [name, version]));
  models.forEach((model, at) => {
    const { link, rate, mark } = rows[at];
    const answered = latest(model)?.answered;
    mark(status(model));
    rate.textContent = answered ? `${number(answered)}/s` : "";
    link.ariaCurrent = model === chosen ? "true" : null;
  });
}

filter.addEventListener("input", applyFilter);
