// Shows a reply: labels with their scores, or the start of each output.
import { bar, facts, h, table } from "./dom.js";
import { duration } from "./format.js";

const MAX_VALUES = 24;

// Where the browser gives a number's source, a 64-bit integer keeps all its digits.
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? { digits: context.source } : value;

function values(data) {
  const all = [data].flat(Infinity);
  const first = all.slice(0, MAX_VALUES).map((value) => value?.digits ?? JSON.stringify(value));
  return [h("code", first.join(", ")), all.length > MAX_VALUES && h("span.muted", ` … ${all.length} values`)];
}

function prediction(item) {
  if (item?.[0]?.label !== undefined) {
    const row = ({ label, score }) => [label, bar(score, typeof score === "number" ? score.toFixed(4) : score)];
    return table(["Label", ">Score"], item.map(row));
  }
  if (item?.constructor !== Object) return h("p", values(item));
  return facts(Object.entries(item).map(([name, data]) => [name, values(data)]));
}

const output = ({ name, datatype, shape, data }) =>
  h("p", h("strong", name), h("span.muted", ` ${datatype} [${shape.join(", ")}]`), h("br"), values(data));

export async function answer(response, seconds) {
  if (!response.headers.get("content-type").includes("json")) return h("p", "The reply is binary. Use curl to save it.");
  const reply = JSON.parse(await response.text(), exact);
  return [
    h("p.muted", "Ran on ", h("span.badge", reply.device ?? reply.parameters.device), ` in ${duration(seconds)}, with the round trip`),
    reply.predictions?.map(prediction) ?? reply.outputs.map(output),
  ];
}
