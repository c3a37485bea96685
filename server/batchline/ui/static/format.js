// Figures for people.

const PLAIN = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const number = (value) => (value == null ? "–" : (value < 1e4 ? PLAIN : COMPACT).format(value));

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, units) {
  if (value == null) return "–";
  const [size, unit] = units.find(([size]) => value >= size) ?? units.at(-1);
  return value ? `${number(value / size)} ${unit}` : "0";
}

export const duration = (seconds) => scaled(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);

export const bytes = (count) => scaled(count, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);

/** Rounding never makes all or nothing of a part. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return share > 0.999 && share < 1 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

export const deviceName = ({ device, emulated }) => (emulated ? `${device} (emulated)` : device);
