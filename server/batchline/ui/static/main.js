// Polls the server while the page is visible, and hands each answer to the panels.
import { call } from "./api.js";
import { showBanners } from "./banners.js";
import { byId } from "./dom.js";
import { showHeading } from "./heading.js";
import { record } from "./history.js";
import { showModels } from "./models.js";
import { showPlacement } from "./placement.js";
import { showProfile } from "./profile.js";
import { showSignature } from "./signature.js";
import { showTraffic } from "./traffic.js";
import { showTryIt } from "./try-it.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;

let timer;
let latestPoll;
let models = [];

function show(state) {
  const { chosen, details } = state;
  const model = models.find(({ name, version }) => name === chosen.name && version === chosen.version);
  record(state);
  byId("version").textContent = state.version;
  showModels(models, model);
  showHeading(model);
  byId("panels").hidden = !details;
  if (!details) return;
  const { placement, ...description } = details;
  showTraffic(model, state.bounds);
  showPlacement(placement, details.steps);
  showSignature(description);
  showTryIt(chosen, details.task, details.inputs);
  showProfile(chosen, state.live_profiling, details.steps.length > 0);
}

async function poll() {
  clearTimeout(timer);
  if (document.hidden) return;
  const choice = new URLSearchParams(location.hash.slice(1));
  const own = call(`ui/state?${choice}`, { signal: AbortSignal.timeout(TIMEOUT_MS) }).then((reply) => reply.json());
  latestPoll = own;
  const state = await own.catch((error) => error);
  if (own !== latestPoll) return;
  timer = setTimeout(poll, POLL_MS);
  const failure = state instanceof Error ? state.message : null;
  models = state.models ?? models;
  document.body.classList.toggle("stale", failure !== null);
  showBanners(models, failure);
  if (failure !== null) return;
  // Otherwise a model that appears earlier in the list would replace the one being looked at.
  if (state.chosen && !choice.has("model")) {
    history.replaceState(null, "", `#${new URLSearchParams({ model: state.chosen.name })}`);
  }
  show(state);
}

addEventListener("hashchange", poll);
document.addEventListener("visibilitychange", poll);
poll();
