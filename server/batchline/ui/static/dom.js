// Builds elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `tag` may carry classes, as in "p.note". A plain object before the children sets properties. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Skips calls whose arguments are as before, so that polling disturbs no focus, selection or typing. */
export function whenChanged(draw) {
  let last;
  return (...values) => {
    const key = JSON.stringify(values);
    if (key !== last) draw(...values);
    last = key;
  };
}

/** A heading that starts with ">" marks a column of figures. */
export function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith(">") ? ".figure" : "");
  const head = h("tr", headings.map((text, column) => h(`th${kind(column)}`, text.replace(/^>/, ""))));
  const body = rows.map((row) => h("tr", row.map((cell, column) => h(`td${kind(column)}`, cell))));
  return h("div.scrolls", h("table", h("thead", head), h("tbody", body)));
}

/** Pairs with no value are left out. */
export const facts = (pairs) =>
  h("dl", pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", term), h("dd", value)]));

/** A share from 0 to 1, drawn beside its figure. */
export function bar(share, figure, kind = "accent") {
  const filled = h(`span.${kind}`);
  filled.style.width = `${100 * Math.max(0, Math.min(1, share))}%`;
  return h("span.gauge", h("span.bar", filled), h("span", figure));
}

export const problem = (error) => h("p.problem", error.message ?? error);

/** Returns a function that fills `element` with what some work gives, or its error. The latest work wins. */
export function resultsIn(element) {
  let latest;
  return async (work) => {
    const own = (latest = work());
    element.ariaBusy = "true";
    const content = await own.catch(problem);
    if (own !== latest) return;
    element.ariaBusy = "false";
    fill(element, content);
  };
}
