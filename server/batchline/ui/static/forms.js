// The three ways to write a request. Each form is given `changed` and `send` to call. It returns its
// elements, and `request`, which gives what to send now, or null.
import { call, modelPath } from "./api.js";
import { fill, h, problem } from "./dom.js";

// A sample with more values is fetched only when asked for.
const MAX_EAGER_VALUES = 20_000;
const MAX_QUOTED_SAMPLE_LENGTH = 600;

const predictions = ({ name, version }) => `predictions/${encodeURIComponent(name)}/${version}`;

export function imageForm({ model, changed, send }) {
  const preview = h("img", { alt: "", hidden: true, onerror: () => (preview.hidden = true) });
  const input = h("input", { type: "file", accept: "image/*", onchange: () => take(input.files) });
  const zone = h("label.drop", preview, h("span", "Drop an image here, or choose one"), input);
  function take(files) {
    if (!files.length) return changed();
    input.files = files;
    URL.revokeObjectURL(preview.src);
    Object.assign(preview, { src: URL.createObjectURL(files[0]), hidden: false });
    changed();
    send();
  }
  for (const type of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(type, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files);
    });
  }
  return { elements: zone, request: () => input.files[0] && { path: predictions(model), body: input.files[0] } };
}

export function textForm({ model, task, changed }) {
  const field = () => h("textarea", { rows: 2, oninput: changed });
  const [text, pair] = [field(), field()];
  return {
    elements: [
      h("label", "Text", text),
      task.gives !== "embedding" && h("label", "Second text, for a model that compares two", pair),
    ],
    request: () =>
      text.value && {
        path: predictions(model),
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ text: text.value, text_pair: pair.value || undefined }),
      },
  };
}

export function tensorForm({ model, inputs, changed }) {
  const samplePath = `${modelPath(model)}/sample`;
  const editor = h("textarea.code", { rows: 5, spellcheck: false, oninput: changed });
  const notice = h("div");
  let sample;
  async function loadSample() {
    try {
      editor.value = sample = await (await call(samplePath)).text();
      fill(notice);
    } catch (error) {
      fill(notice, problem(error));
    }
    changed();
  }
  const values = inputs.reduce((sum, { sizes }) => sum + Math.abs(sizes.reduce((a, b) => a * b, 1)), 0);
  if (values <= MAX_EAGER_VALUES) loadSample();
  else fill(notice, h("button", { type: "button", onclick: loadSample }, "Load the sample, which is large"));
  return {
    elements: [notice, h("label", "Request", editor)],
    request: () =>
      editor.value && {
        path: `${modelPath(model)}/infer`,
        body: editor.value,
        bodyFrom: editor.value === sample && sample.length > MAX_QUOTED_SAMPLE_LENGTH && samplePath,
      },
  };
}
