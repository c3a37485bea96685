// The chosen model's name and state, with the reason if it doesn't serve.
import { badges, status } from "./badges.js";
import { byId, fill, h, problem, whenChanged } from "./dom.js";

const EXPLANATIONS = {
  loading: "It is loading, and will appear here when it serves.",
  unloaded: "It is in the repository, but not loaded.",
  draining: "It is answering its last requests before it is unloaded.",
  unavailable: "It is loaded, but its worker or one of its steps is not answering.",
};

const draw = whenChanged((name, version, now) => {
  if (!now) return fill(byId("heading"), h("p.muted", "This server has no models yet."));
  fill(
    byId("heading"),
    h("div.title", h("h2", name), version && h("span.muted", `version ${version}`), badges(now)),
    EXPLANATIONS[now.state] && h("p.muted", EXPLANATIONS[now.state]),
    now.reason && problem(version ? `Its last update failed, so it serves as before: ${now.reason}` : now.reason),
  );
});

export const showHeading = (model) => draw(model?.name, model?.version, model && status(model));
