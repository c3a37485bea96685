// A model's state and device. Each is a word and a sign, so that none rests on colour.
import { h } from "./dom.js";
import { deviceName } from "./format.js";

const STATES = {
  ready: ["●", "good"],
  updating: ["◐", "good"],
  loading: ["◐", "muted"],
  failed: ["✕", "bad"],
  unavailable: ["✕", "bad"],
};

/** The part of a model's row that badges show. It changes rarely. */
export const status = ({ state, reason, device, emulated, fallback }) => ({
  state,
  reason,
  device,
  emulated,
  fallen: Boolean(fallback?.active),
});

export function badges({ state, reason, device, emulated, fallen }) {
  const [sign, tone] = STATES[state] ?? ["○", "muted"];
  return h(
    "span.badges",
    h(`span.${tone}`, h("span", { ariaHidden: "true" }, `${sign} `), state),
    device && h("span.badge", deviceName({ device, emulated })),
    fallen && h("span.badge.warning", "⚠ fallback"),
    device && reason && h("span.badge.bad", "update failed"),
  );
}
