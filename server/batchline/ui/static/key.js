// Asks for the server's key. It is kept for this tab alone, and never goes into an address.
import { h } from "./dom.js";

const STORED = "batchline key";
let dialog;

export const apiKey = () => sessionStorage.getItem(STORED);

/** `refused` is the key that was sent, if any. Once another is given, the page's next poll uses it. */
export function askForKey(refused) {
  if (dialog?.open || refused !== apiKey()) return;
  const field = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(STORED, field.value.trim());
    dialog.close();
  };
  const message = refused ? "That key is not valid." : "This server needs a key.";
  dialog?.remove();
  dialog = h("dialog", h("form", { onsubmit: submit }, h("p", message), h("label", "API key ", field), " ", h("button", "Use it")));
  document.body.append(dialog);
  dialog.showModal();
}
