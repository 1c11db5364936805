// Requests to the server, and the state of the connection and the sign-in.

import { query } from "./dom.js";

const KEY = "perdure.key";
const GONE = "The daemon could not be reached.";

/** Fires `state` with "here", "gone" or "signed-out". */
export const connection = new EventTarget();

function report(state) {
  connection.dispatchEvent(new CustomEvent("state", { detail: state }));
}

async function request(method, path, body, signal) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(KEY)}`, "X-Perdure-Origin": "person" };
  if (body) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    report("gone");
    throw new Error(GONE);
  }
  report(response.status === 401 ? "signed-out" : "here");
  if (!response.ok) throw new Error(await readError(response), { cause: response.status });
  return response;
}

async function readError(response) {
  const { detail, message } = await response.json().catch(() => ({}));
  const text = Array.isArray(detail) ? detail.map((one) => one.msg).join(" ") : (detail ?? message);
  return text || `The server answered ${response.status}. Its log has the details.`;
}

export async function get(path, parameters = {}, signal) {
  return (await request("GET", path + query(parameters), undefined, signal)).json();
}

export async function send(method, path, body) {
  const response = await request(method, path, body);
  return response.status === 204 ? null : response.json();
}

/** The server-sent events that answer a POST. */
export async function* events(path, body, signal) {
  const response = await request("POST", path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const messages = (rest + piece.value).split("\n\n");
    rest = messages.pop();
    for (const message of messages) yield JSON.parse(message.slice("data:".length));
  }
}

/** Ask whether the server is there. The answer goes to `connection`. */
export function pulse() {
  return request("GET", "/page/pulse", undefined, AbortSignal.timeout(10_000)).catch(() => {});
}

export async function signIn(code) {
  localStorage.setItem(KEY, (await send("POST", "/page/sign-in", { code })).key);
}

export async function signOut() {
  await send("POST", "/page/sign-out");
  localStorage.removeItem(KEY);
}
