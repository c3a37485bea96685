// What runs where, and why the device left each node to the CPU.
import { byId, facts, fill, h, table, whenChanged } from "./dom.js";
import { counted, deviceName, number, percent } from "./format.js";

/** A bar that the device and the CPU share. */
function split(title, share, onDevice, onCpu) {
  const parts = [["accent", share], ["cpu", 1 - share]].filter(([, size]) => size > 0);
  const segments = parts.map(([kind, size]) => {
    const segment = h(`span.${kind}`);
    segment.style.flexGrow = 1000 * size;
    return segment;
  });
  return h(
    "div.split",
    h("span.muted", title),
    h("div.shares", { ariaHidden: "true" }, segments),
    h("span.ends", h("span", share > 0 && onDevice), h("span", share < 1 && onCpu)),
  );
}

function picture(placement) {
  const { offload, nodes, cpu_nodes: left } = placement;
  const [device, taken] = [deviceName(placement), nodes - left.length];
  return [
    split("Arithmetic", offload, `${percent(offload)} on ${device}`, `${percent(1 - offload)} on the CPU`),
    nodes > 0 && split("Nodes", taken / nodes, `${taken} on ${device}`, `${left.length} on the CPU`),
  ];
}

function cpuNodes(nodes) {
  const rows = nodes.map(({ node, op, share, reason, inferred }) => [
    h("code", node),
    op,
    percent(share),
    h("div.prose", reason, inferred && h("span.muted", " (inferred)")),
  ]);
  return table(["On the CPU", "Op", ">Share", "Why"], rows);
}

function standby({ device, active, reason, count, retrying, uncompiled_batches: uncompiled }) {
  const retry = retrying ? "It is being tried again." : "It will not be tried again.";
  if (active) return h("span.warning", `⚠ The CPU has taken over from ${device}: ${reason}. ${retry}`);
  return [
    `The CPU stands by for ${device}.`,
    count > 0 && ` It has taken over ${counted(count, "time")}, last because: ${reason}.`,
    uncompiled > 0 && ` Batches that it ran for want of a compiled shape: ${uncompiled}.`,
  ];
}

function rung({ inputs, state, reason }) {
  const shapes = new Set(Object.values(inputs).map((shape) => `[${shape.join(", ")}]`));
  return h("div", h("code", [...shapes].join(", ")), ` ${state}`, reason && `: ${reason}`);
}

export const showPlacement = whenChanged((placement, steps) => {
  const { device, requested, emulated, error, partitions, advice, shapes, fallback } = placement;
  const compared = device !== "cpu" && error !== null;
  const passedOver = Object.entries(placement.passed_over).map(([name, why]) => h("div", `${name}: ${why}`));
  fill(
    byId("placement"),
    h("h3", "Placement"),
    steps.length ? h("p.muted", "Each step has its own placement.") : picture(placement),
    placement.cpu_nodes.length > 0 && cpuNodes(placement.cpu_nodes),
    facts([
      ["Device", `${deviceName(placement)}; asked for ${requested}`],
      ["Emulated", emulated && "Software stands in for the device, so its speed says nothing of real hardware."],
      ["Fallback", fallback && standby(fallback)],
      ["Advice", advice],
      ["Partitions", partitions > 1 && String(partitions)],
      ["Error", compared && `${number(error)} of the largest output on the CPU`],
      ["Shapes", shapes.length > 0 && shapes.map(rung)],
      ["Passed over", passedOver.length > 0 && passedOver],
    ]),
  );
});
