// What must not be missed, above the page and in the tab's title: a fallback, and a server that is gone.
import { byId, fill, h, whenChanged } from "./dom.js";
import { counted } from "./format.js";
import { modelLink } from "./models.js";

const MAX_LISTED = 3;

const draw = whenChanged((fallen, failure) => {
  const warnings = [failure !== null && "Unreachable", fallen.length && `Fallback (${fallen.length})`];
  document.title = [...warnings.filter(Boolean).map((text) => `⚠ ${text}`), "Batchline"].join(" · ");
  const more = fallen.length - MAX_LISTED;
  fill(
    byId("banners"),
    failure !== null &&
      h("p.banner.bad", h("strong", "✕ The server can't be reached"), ` (${failure}). What is below is out of date. Trying again.`),
    fallen.slice(0, MAX_LISTED).map((model) =>
      h(
        "p.banner.warning",
        h("strong", "⚠ Fallback: ", modelLink(model, model.name), ` runs on the CPU, not on ${model.device}.`),
        ` ${model.reason}`,
      ),
    ),
    more > 0 && h("p.banner.warning", h("strong", `⚠ Fallback: ${counted(more, "more model")}, marked in the list.`)),
  );
});

/** `failure` says why the last poll failed, or is null. */
export function showBanners(models, failure) {
  const fallen = models
    .filter((model) => model.fallback?.active)
    .map(({ name, version, fallback }) => ({ name, version, device: fallback.device, reason: fallback.reason }));
  draw(fallen, failure);
}
