// What the chosen model takes and gives, and whether it is batched.
import { byId, facts, fill, h, table, whenChanged } from "./dom.js";
import { modelLink } from "./models.js";

const tensor = (role) => ({ name, datatype, shape, optional }) => [
  h("span.muted", optional ? `optional ${role}` : role),
  h("code", name),
  datatype,
  h("code", shape),
];

export const showSignature = whenChanged(({ platform, inputs, outputs, verdict, steps, task, lack }) =>
  fill(
    byId("signature"),
    h("h3", "Model"),
    table(["Tensor", "Name", "Type", "Shape"], [...inputs.map(tensor("input")), ...outputs.map(tensor("output"))]),
    facts([
      ["Batching", verdict],
      ["Steps", steps.length > 0 && h("ol", steps.map((name) => h("li", modelLink({ name }, name))))],
      ["Platform", platform],
      ["Task", task ? `${task.takes} to ${task.gives}` : lack && `It takes only tensors: ${lack}`],
      ...Object.entries(task?.details ?? {}),
    ]),
  ),
);
