// Starts Swagger UI on this server's own description.
import { address, call } from "./api.js";
import { apiKey, askForKey } from "./key.js";

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

/** A refusal opens the dialog that asks for a key, and this tries again once that has closed. */
async function description() {
  try {
    return await (await call("openapi.json")).json();
  } catch (error) {
    const dialog = document.querySelector("dialog[open]");
    if (!dialog) throw error;
    await new Promise((closed) => dialog.addEventListener("close", closed));
    return description();
  }
}

const spec = await description();
SwaggerUIBundle({
  dom_id: "#swagger",
  spec: { ...spec, servers: [{ url: address("").replace(/\/$/, "") }] },
  requestInterceptor(request) {
    if (apiKey()) request.headers.Authorization = `Bearer ${apiKey()}`;
    return request;
  },
  responseInterceptor(response) {
    if (response.status === 401) askForKey(apiKey());
    return response;
  },
  // The curl line would show the key.
  showMutatedRequest: false,
  // By default it shows a badge from another site.
  validatorUrl: null,
});
