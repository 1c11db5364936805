// Requests to the server, and the state of the connection and the sign-in.

import { query } from "./dom.js";

const [KEY, SECRET] = ["perdure.key", "perdure.secret"];
const HEADERS = { "X-Perdure-Origin": "person", "X-Perdure-Client": "page" };
const GONE = "The daemon could not be reached.";

/** Fires `state` with "here", "gone" or "signed-out", and `change` when the store has changed. */
export const connection = new EventTarget();
let change = null;

function report(state) {
  connection.dispatchEvent(new CustomEvent("state", { detail: state }));
}

async function request(method, path, body, signal) {
  const attempt = () => {
    const headers = { ...HEADERS, Authorization: `Bearer ${localStorage.getItem(KEY)}` };
    if (body) headers["Content-Type"] = "application/json";
    return fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  };
  let response;
  try {
    response = await attempt();
    if (response.status === 401 && (await renewKey())) response = await attempt();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    report("gone");
    throw new Error(GONE);
  }
  report(response.status === 401 ? "signed-out" : "here");
  if (response.status === 401 && path !== "/page/sign-in") throw new Error("This page is signed out.");
  if (!response.ok) throw new Error(await readError(response), { cause: response.status });
  return response;
}

/** After a restart the daemon has a new challenge. See sign_in.py. */
async function renewKey() {
  const secret = localStorage.getItem(SECRET);
  if (!secret || !crypto.subtle) return false;
  const { challenge } = await (await fetch("/page/sign-in", { cache: "no-store" })).json();
  const bytes = (text) => new TextEncoder().encode(text);
  const signer = await crypto.subtle.importKey("raw", bytes(secret), { name: "HMAC", hash: "SHA-256" }, false, [
    "sign",
  ]);
  const key = new Uint8Array(await crypto.subtle.sign("HMAC", signer, bytes(challenge)));
  localStorage.setItem(KEY, Array.from(key, (byte) => byte.toString(16).padStart(2, "0")).join(""));
  return true;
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
  if (!path.startsWith("/page/sign-")) pulse();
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

/** Ask whether the server is there, and whether the store has changed. The answers go to `connection`. */
export async function pulse() {
  // A failure shows as the connection's state, or in the view that needs the store.
  const answer = await get("/page/pulse", {}, AbortSignal.timeout(10_000)).catch(() => null);
  if (!answer) return;
  const hasChanged = change !== null && answer.change !== change;
  change = answer.change;
  if (hasChanged) connection.dispatchEvent(new Event("change"));
}

export async function signIn(code) {
  const { key, secret } = await send("POST", "/page/sign-in", { code });
  localStorage.setItem(SECRET, secret);
  localStorage.setItem(KEY, key);
}

export function hasKey() {
  return localStorage.getItem(KEY) !== null;
}

/** This browser is signed out even if the daemon does not answer. Returns whether other browsers are too. */
export async function signOut() {
  const isRevoked = await send("POST", "/page/sign-out").then(
    () => true,
    (error) => error.message !== GONE,
  );
  localStorage.removeItem(SECRET);
  localStorage.removeItem(KEY);
  return isRevoked;
}
