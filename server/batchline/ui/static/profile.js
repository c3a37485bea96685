// Time and bytes for each layer, from one profiled request.
import { call, modelPath } from "./api.js";
import { bar, byId, fill, h, resultsIn, table, whenChanged } from "./dom.js";
import { bytes, counted, deviceName, duration, percent } from "./format.js";

async function profileSample(model) {
  const path = modelPath(model);
  const sample = await (await call(`${path}/sample`)).text();
  // Spliced in as text, since parsing would round 64-bit integers.
  const body = sample.replace("{", '{"parameters":{"profile":true},');
  const reply = await (await call(`${path}/infer`, { method: "POST", body })).json();
  return (await call(`${path}/profiles/${reply.parameters.profile_id}`)).json();
}

function layers(profile) {
  const total = profile.totals.time_us;
  const share = (layer) => layer.time_us / (total || 1);
  const rows = profile.layers.map((layer) => [
    h("code", layer.name),
    layer.op,
    layer.device,
    `${layer.time_estimated ? "~" : ""}${duration(layer.time_us / 1e6)}`,
    bar(share(layer), percent(share(layer)), layer.device === "cpu" && profile.device !== "cpu" ? "cpu" : "accent"),
    bytes(layer.bytes_read),
    bytes(layer.bytes_written),
  ]);
  return [
    h("p", `${counted(rows.length, "layer")} in ${duration(total / 1e6)} on ${deviceName(profile)}`),
    table(["Layer", "Op", "Device", ">Time", ">Share", ">Read", ">Written"], rows),
    profile.notes.map((note) => h("p.note", note)),
  ];
}

function controls(model) {
  const result = h("div.result");
  const show = resultsIn(result);
  const onclick = () => show(() => profileSample(model).then(layers));
  return [h("button", { type: "button", onclick }, "Profile the sample request"), result];
}

export const showProfile = whenChanged((model, allowed, isPipeline) => {
  const off = ["Start the server with ", h("code", "--live-profiling"), " to see each layer's time and bytes."];
  const excuse = allowed ? isPipeline && "A pipeline has no profile of its own; choose one of its steps." : off;
  fill(byId("profile"), h("h3", "Profile"), excuse ? h("p.muted", excuse) : controls(model));
});
