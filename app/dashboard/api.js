// The HTTP client. Paths are relative, so the page also works under a proxy's prefix.

import { getApiKey, replaceApiKey } from "./api_key.js";
import { sleep, waitUntilVisible } from "./timers.js";

const RECONNECT_DELAY_MS = 1000;
const QUERY_TIMEOUT_S = 30;
const POLL_TIMEOUT_S = 5;

// The service's messages for these codes tell a program which request to send next.
const MESSAGES_BY_CODE = {
  model_not_found: "This model has been deleted.",
  snapshot_not_found: "This snapshot has been deleted.",
  document_not_found: "This document has been deleted, or was never in this model.",
};

/** A failed request, with a message that is fit to display. `status` is null if there was no response. */
class RequestError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
    this.isTransient = status === null || status === 429 || status >= 502;
  }
}

/** Parse JSON without rounding integers above 2^53, which are usual as ids in metadata. */
export function parseExactJson(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

const readJson = (response) => response.json();
export const readExactJson = async (response) => parseExactJson(await response.text());

/** Return `readBody(response)`, or throw a `RequestError`. `timeoutSeconds` covers `readBody` too. */
async function sendOnce(path, key, { body, signal, readBody = readJson, timeoutSeconds = QUERY_TIMEOUT_S }) {
  const headers = new Headers(key === null ? {} : { Authorization: `Bearer ${key}` });
  if (body) headers.set("Content-Type", "application/json");
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 1000 * timeoutSeconds);
  let response;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers,
      signal: AbortSignal.any([timeout.signal, signal].filter(Boolean)),
    });
    if (response.ok) return await readBody(response);
    const { code, detail } = await response.json().catch(() => ({}));
    const message = MESSAGES_BY_CODE[code] ?? detail ?? `HTTP status ${response.status}.`;
    throw new RequestError(message, response.status);
  } catch (error) {
    if (error instanceof RequestError) throw error;
    const limit = timeout.signal.aborted ? ` within ${timeoutSeconds} seconds` : "";
    throw new RequestError(`The service does not respond${limit}.`);
  } finally {
    clearTimeout(timer);
  }
}

/** Send a request, prompting for a key on 401. */
async function sendRequest(path, options) {
  for (;;) {
    const key = getApiKey();
    try {
      return await sendOnce(path, key, options);
    } catch (error) {
      if (error.status !== 401) throw error;
    }
    await replaceApiKey(key);
  }
}

const getModelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

/** Return the models' descriptions, then a `name` and an `errorMessage` for each unreadable model. */
export async function listModels() {
  const { models, unreadable } = await sendRequest("v1/models", { timeoutSeconds: POLL_TIMEOUT_S });
  return [...models, ...Object.entries(unreadable).map(([name, errorMessage]) => ({ name, errorMessage }))];
}

/** Describe `model@snapshot` as `listModels` does a model. Return null if it does not exist. */
export async function describeSnapshot(name) {
  try {
    return { ...(await sendRequest(getModelPath(name), { timeoutSeconds: POLL_TIMEOUT_S })), name };
  } catch (error) {
    if (error.isTransient) throw error;
    return error.status === 404 ? null : { name, errorMessage: error.message };
  }
}

/** Yield the data of each server-sent event. EventSource cannot send the Authorization header. */
async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

/** A client for one model's routes. `signal` aborts all its requests. */
export class ModelClient {
  #streamController = null;

  constructor(name, signal) {
    this.path = getModelPath(name);
    this.signal = signal;
  }

  /** Send a GET, or a POST if there is a `body`. */
  fetchJson(route, body, readBody) {
    return sendRequest(`${this.path}/${route}`, { body, readBody, signal: this.signal });
  }

  fetchDocument(id) {
    // A browser resolves the path segments "." and "..", even if they are percent-encoded.
    const separator = /^\.\.?$/.test(id) ? "%2F" : "/";
    return this.fetchJson(`documents${separator}${encodeURIComponent(id)}`, undefined, readExactJson);
  }

  /** Yield every convergence report, reconnecting as needed. `onDisconnect` receives any error response. */
  async *streamReports(onDisconnect) {
    while (!this.signal.aborted) {
      this.#streamController = new AbortController();
      const signal = AbortSignal.any([this.signal, this.#streamController.signal]);
      // A browser has only six connections to a host, so a background tab closes its stream.
      document.addEventListener("visibilitychange", () => this.closeStream(), { signal });
      let errorMessage = null;
      try {
        yield* await sendRequest(`${this.path}/convergence/events`, { signal, readBody: readEvents });
      } catch (error) {
        // The polling of the model list reports network failures.
        if (error.status) errorMessage = error.message;
      }
      this.closeStream();
      onDisconnect(errorMessage);
      await sleep(RECONNECT_DELAY_MS);
      await waitUntilVisible();
    }
  }

  /** Make `streamReports` reconnect. An idle stream is silent, so it cannot detect a stalled service. */
  closeStream() {
    this.#streamController?.abort();
  }
}
