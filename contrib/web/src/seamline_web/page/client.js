// A client for Seamline's web API. It imports nothing and touches no DOM, so it can be copied into any project.

const SILENCE_MS = 60_000;
const MAX_RETRY_MS = 5_000;

/** `status` is 0 and `code` is "unreachable" where no answer came. `body` is the server's JSON. */
export class ApiError extends Error {
  name = "ApiError";

  constructor(status, body) {
    super(body.error ?? `The server answered with status ${status}.`);
    Object.assign(this, { status, code: body.code, body });
  }
}

export class Client {
  /** `url` is where the app is mounted. Without `agent`, the server's first agent answers. */
  constructor({ url, token, agent, onUnauthorized }) {
    Object.assign(this, { url: String(url).replace(/\/?$/, "/"), token, agent, onUnauthorized });
  }

  info = () => this.json("GET", ["info"]);
  describe = () => this.json("GET", ["describe"]);
  markdown = (texts) => this.json("POST", ["markdown"], { body: { texts } });
  chat = (message, options) => this.json("POST", ["chat"], { body: { message, ...options } });

  runs = (query) => this.json("GET", ["runs"], { query });
  run = (id) => this.json("GET", ["runs", id]);
  timeline = (id) => this.json("GET", ["runs", id, "timeline"]);
  requestOfTurn = (id, turn) => this.json("GET", ["runs", id, "requests", turn]);
  report = async (id) => (await this.request("GET", ["runs", id, "report"])).blob();
  inbox = () => this.json("GET", ["inbox"]);
  approve = (id, body = {}) => this.json("POST", ["runs", id, "approve"], { body });
  deny = (id, body = {}) => this.json("POST", ["runs", id, "deny"], { body });
  answer = (id, body) => this.json("POST", ["runs", id, "answer"], { body });
  giveResult = (id, body) => this.json("POST", ["runs", id, "result"], { body });
  resume = (id, body = {}) => this.json("POST", ["runs", id, "resume"], { body });
  steer = (id, body) => this.json("POST", ["runs", id, "steer"], { body });
  cancel = (id) => this.json("POST", ["runs", id, "cancel"]);

  sessions = (query) => this.json("GET", ["sessions"], { query });
  search = (q, query) => this.json("GET", ["search"], { query: { q, ...query } });
  session = (id, query) => this.json("GET", ["sessions", id], { query });
  messages = (id, query) => this.json("GET", ["sessions", id, "messages"], { query });
  asides = (id, query) => this.json("GET", ["sessions", id, "asides"], { query });
  send = (id, body) => this.json("POST", ["sessions", id, "messages"], { body });
  rename = (id, title) => this.json("PATCH", ["sessions", id], { body: { title } });
  fork = (id, body = {}) => this.json("POST", ["sessions", id, "fork"], { body });
  deleteSession = (id, query) => this.json("DELETE", ["sessions", id], { query });
  exportSession = async (id, format) => (await this.request("GET", ["sessions", id, "export"], { query: { format } })).blob();

  /**
   * A run's events, from its beginning to `finished`. A broken stream is rejoined where it broke, until `signal`
   * aborts. `onConnection` is told true when the stream is open, and false when it is lost.
   */
  async *events(id, { signal, onConnection } = {}) {
    let last;
    for (let wait = 250; !signal?.aborted; wait = Math.min(wait * 2, MAX_RETRY_MS)) {
      const attempt = new AbortController();
      const abort = () => attempt.abort();
      signal?.addEventListener("abort", abort);
      try {
        const headers = last ? { "Last-Event-ID": last } : {};
        const response = await this.request("GET", ["runs", id, "events"], { headers, signal: attempt.signal });
        onConnection?.(true);
        for await (const frame of frames(response.body, abort)) {
          if (signal?.aborted) return;
          [last, wait] = [frame.id ?? last, 125];
          const event = JSON.parse(frame.data);
          yield event;
          if (event.type === "finished") return;
        }
      } catch (error) {
        if (error instanceof SyntaxError || (error.status >= 400 && error.status < 500 && error.status !== 429)) throw error;
      } finally {
        signal?.removeEventListener("abort", abort);
        abort();
      }
      if (signal?.aborted) return;
      onConnection?.(false);
      await new Promise((resolve) => setTimeout(resolve, wait));
    }
  }

  /** For any route, a plugin's too: `json("GET", ["terms"], { query })`. */
  async json(method, path, options) {
    const response = await this.request(method, path, options);
    return response.status === 204 ? null : response.json();
  }

  /** `path` is a list of segments below `api/`. Gives a successful `Response`, or throws an `ApiError`. */
  async request(method, path, { query, body, headers, signal, keepalive } = {}) {
    const given = Object.entries({ agent: this.agent, ...query }).filter(([, value]) => value != null && value !== "");
    const request = new Request(`${this.url}api/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(given)}`, {
      method,
      signal,
      keepalive,
      body: body && JSON.stringify(body),
      headers: {
        ...(this.token && { Authorization: `Bearer ${this.token}` }),
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
    });
    const response = await fetch(request).catch(() => {
      throw new ApiError(0, { code: "unreachable", error: "The server cannot be reached. Check that it is running." });
    });
    if (response.ok) return response;
    if (response.status === 401) this.onUnauthorized?.();
    throw new ApiError(response.status, await response.json().catch(() => ({})));
  }
}

/** Server-sent events. The server sends keep-alives, so a long silence means a dead connection. */
async function* frames(body, onSilence) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, frame] = ["", {}];
  for (;;) {
    const timer = setTimeout(onSilence, SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(timer));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id:")) frame.id = line.slice(3).trim();
      else if (line.startsWith("data:")) frame.data = (frame.data ?? "") + line.slice(5);
      else if (!line.trim() && frame.data) {
        yield frame;
        frame = {};
      }
    }
  }
}
