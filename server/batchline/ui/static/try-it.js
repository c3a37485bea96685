// Sends the chosen model a request, and shows the answer and the same request for curl.
import { answer } from "./answer.js";
import { call } from "./api.js";
import { curlLine } from "./curl.js";
import { byId, fill, h, resultsIn, whenChanged } from "./dom.js";
import { imageForm, tensorForm, textForm } from "./forms.js";

const FORMS = { image: imageForm, text: textForm, tensors: tensorForm };

async function ask({ path, headers, body }) {
  const started = performance.now();
  const response = await call(path, { method: "POST", headers, body });
  return answer(response, (performance.now() - started) / 1000);
}

/** The clipboard is closed to a page on plain HTTP, unless it is on loopback. */
async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return "Copied";
  } catch {
    getSelection().selectAllChildren(element);
    return document.execCommand("copy") ? "Copied" : "Selected; copy it by hand";
  }
}

function workbench(makeForm, subject) {
  const result = h("div.result", { ariaLive: "polite" });
  const line = h("pre.curl");
  const copied = h("span.muted", { role: "status" });
  const sendButton = h("button.primary", { type: "button", onclick: send, title: "Ctrl+Enter" }, "Send");
  const copyButton = h("button", { type: "button", onclick: async () => fill(copied, await copy(line)) }, "Copy curl");
  const show = resultsIn(result);
  const form = makeForm({ ...subject, changed, send });
  function changed() {
    const request = form.request();
    line.hidden = sendButton.disabled = copyButton.disabled = !request;
    fill(line, request && curlLine(request));
    fill(copied);
  }
  function send() {
    const request = form.request();
    if (request) show(() => ask(request));
  }
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send();
  };
  changed();
  return h("div.workbench", { onkeydown }, form.elements, h("div.actions", sendButton, copyButton, copied), result, line);
}

export const showTryIt = whenChanged((model, task, inputs) => {
  const place = h("div");
  const kinds = h("select", { ariaLabel: "What to send", hidden: !task, onchange: open });
  fill(kinds, [task?.takes, "tensors"].map((kind) => kind && h("option", kind)));
  function open() {
    fill(place, workbench(FORMS[kinds.value], { model, task, inputs }));
  }
  open();
  fill(byId("try"), h("div.title", h("h3", "Try it"), kinds), place);
});
