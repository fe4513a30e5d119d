// The API key: requested on a 401 response, and stored for the lifetime of the tab.

const STORAGE_KEY = "eigenstream-api-key";
const dialog = document.getElementById("key-dialog");
const input = document.getElementById("key");
const forgetButton = document.getElementById("forget-key");

let pendingPrompt = null;

export function getApiKey() {
  return sessionStorage.getItem(STORAGE_KEY);
}

/** Resolve when `rejectedKey` may have been replaced. Concurrent callers share one prompt. */
export async function replaceApiKey(rejectedKey) {
  if (rejectedKey !== getApiKey()) return;
  pendingPrompt ??= promptForKey(rejectedKey).finally(() => (pendingPrompt = null));
  await pendingPrompt;
}

async function promptForKey(rejectedKey) {
  document.getElementById("key-rejected").hidden = rejectedKey === null;
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (input.value && input.checkValidity()) sessionStorage.setItem(STORAGE_KEY, input.value.trim());
  input.value = "";
  forgetButton.hidden = getApiKey() === null;
}

forgetButton.hidden = getApiKey() === null;
forgetButton.addEventListener("click", () => {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
});
