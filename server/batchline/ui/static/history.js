// Turns the server's running totals into what happened between polls, and keeps the last few minutes.

export const KEPT_SECONDS = 180;
// Over a longer pause, such as while the page was hidden, a rate would be an average that hides too much.
const MAX_INTERVAL_SECONDS = 10;
// Choosing a model polls at once, and a rate over so short a time is noise.
const MIN_INTERVAL_SECONDS = 0.5;

let tracks = new Map();

const keyOf = (model, part) => JSON.stringify([model.name, model.version, part]);
const minus = (now, before) => now.map((count, at) => count - before[at]);
const plus = (first, second) => first.map((count, at) => count + second[at]);

/** An interval with only a `time` is a gap. */
function interval(time, seconds, now, before) {
  const latencies = minus(now.latencies, before.latencies);
  const batches = minus(now.batches, before.batches);
  const restarted = seconds < 0 || now.failed < before.failed || [...latencies, ...batches].some((count) => count < 0);
  if (restarted || seconds > MAX_INTERVAL_SECONDS) return { time };
  return {
    time,
    seconds,
    latencies,
    batches,
    answered: (now.answered - before.answered) / seconds,
    failed: (now.failed - before.failed) / seconds,
    rows: now.batch_rows - before.batch_rows,
    queue: now.queue_depth,
  };
}

function advanced(track, meter, seconds) {
  if (!track) return { meter, seconds, intervals: [] };
  const elapsed = seconds - track.seconds;
  if (Math.abs(elapsed) < MIN_INTERVAL_SECONDS) return track;
  const time = Date.now() / 1000;
  const kept = track.intervals.filter((each) => each.time > time - KEPT_SECONDS);
  return { meter, seconds, intervals: [...kept, interval(time, elapsed, meter, track.meter)] };
}

export function record({ models, seconds }) {
  const entries = models.flatMap((model) =>
    model.meters.map((meter) => {
      const key = keyOf(model, meter.name);
      return [key, advanced(tracks.get(key), meter, seconds)];
    }),
  );
  tracks = new Map(entries);
}

export const intervals = (model, part = model.name) => tracks.get(keyOf(model, part))?.intervals ?? [];

export const latest = (model) => intervals(model).at(-1);

/** The last `seconds` as one interval, or null if nothing was seen of them. */
export function merged(all, seconds) {
  const recent = all.filter((each) => each.seconds && each.time > Date.now() / 1000 - seconds);
  if (!recent.length) return null;
  const sum = (of) => recent.reduce((total, each) => total + of(each), 0);
  return {
    answered: sum((each) => each.answered * each.seconds) / sum((each) => each.seconds),
    rows: sum((each) => each.rows),
    latencies: recent.map((each) => each.latencies).reduce(plus),
    batches: recent.map((each) => each.batches).reduce(plus),
    queue: Math.max(...recent.map((each) => each.queue)),
  };
}

/** Interpolates within a bucket. `cumulative` has a count for each bound, and then the total. */
export function percentile(share, cumulative, bounds) {
  const rank = share * cumulative?.at(-1);
  if (!rank) return null;
  const at = cumulative.findIndex((count) => count >= rank);
  if (at === bounds.length) return bounds.at(-1);
  const [low, below] = at ? [bounds[at - 1], cumulative[at - 1]] : [0, 0];
  return low + ((bounds[at] - low) * (rank - below)) / (cumulative[at] - below);
}
