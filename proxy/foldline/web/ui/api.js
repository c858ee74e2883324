// Talks to Foldline. The key stays in this tab's storage, and goes nowhere else.

export const session = {
  get key() { return sessionStorage.getItem("key"); },
  set key(key) { key === null ? sessionStorage.clear() : sessionStorage.setItem("key", key); },
  me: null,
};

const query = (values = {}) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
export const link = (page, values) => `#/${page}${query(values) && "?"}${query(values)}`;

// A browser would read the ids "." and ".." as steps in the path, even percent-encoded.
const segment = (id) => encodeURIComponent(/^\.\.?$/.test(id) ? `\0${id}` : id);

/** A path under /api, with each inserted value percent-encoded. */
export const at = (parts, ...values) => `api${String.raw(parts, ...values.map(segment))}`;

export async function send(path, { method = "GET", params, body, headers, signal } = {}) {
  const key = session.key ? { Authorization: `Bearer ${session.key}` } : {};
  const kind = body ? { "Content-Type": "application/json" } : {};
  let response;
  try {
    const options = { method, signal, headers: { ...key, ...kind, ...headers }, body: body && JSON.stringify(body) };
    response = await fetch(`${path}${query(params) && "?"}${query(params)}`, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("Foldline cannot be reached. Check that it is running.");
  }
  if (response.ok) return response;
  if (response.status === 401 && path !== "api/me") dispatchEvent(new Event("refused"));
  const problem = (await response.json().catch(() => null))?.error;
  const error = new Error(problem?.message ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

const withMethod = (method) => async (path, params, body) => (await send(path, { method, params, body })).json();
export const [get, post, put, remove] = ["GET", "POST", "PUT", "DELETE"].map(withMethod);

/** Keeps the address in step with the page, without drawing it again. */
export const remember = (page, values) => history.replaceState(null, "", link(page, values));
