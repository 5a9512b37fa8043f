// The live page's connection, and the truth about it.

const SECONDS_TO_RETRY = 2;
const SECONDS_TO_STALE = 10;
const SECONDS_TO_IDLE = 30;

const timeOfDay = (milliseconds) => `${clock(milliseconds / 1000).slice(11)} UTC`;

/** The Server-Sent Events of a response. `EventSource` would hide why it was refused. */
async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  const read = () => reader.read().catch(() => ({ done: true }));
  for (let chunk; !(chunk = await read()).done;) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

/** `onView` gets each frame, and `onState` hears when the connection or the run's pace changes. */
class Feed {
  state = "connecting"; // or open, lost, busy, refused, finished, failed
  status = null;
  aliveAt = Date.now();

  constructor(onView, onState) {
    Object.assign(this, { onView, onState });
    setInterval(() => this.show(), 1000);
    // A page that nobody sees costs the stream nothing.
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) return this.request?.abort();
      if (this.isRunning) this.aliveAt = Date.now();
      this.connect();
    });
    byId("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      location.search = new URLSearchParams({ token: byId("token").value.trim() });
    });
  }

  get isRunning() {
    return this.state === "open" || this.state === "connecting";
  }

  /** Ask for other frames, unless these are the ones that come. */
  follow(query) {
    if (String(query) === String(this.query)) return;
    this.query = query;
    this.connect();
  }

  async connect() {
    this.request?.abort();
    const { signal } = (this.request = new AbortController());
    // The address goes on as it was typed, since it may hold a token that is not escaped.
    const url = `events?${this.query}&${location.search.slice(1)}`;
    const response = await fetch(url, { signal }).catch(() => null);
    for await (const [name, data] of response?.ok ? messages(response) : [])
      if (!signal.aborted) this.hear(name, data);
    if (signal.aborted) return;
    const isFull = response?.status === 503 && response.headers.has("X-Most-Clients");
    const state = [401, 403].includes(response?.status) ? "refused" : isFull ? "busy" : "lost";
    const hasEnded = this.state === "finished" || this.state === "failed";
    if (!(hasEnded && state === "lost")) this.setState(state);
    setTimeout(() => signal.aborted || this.connect(), 1000 * SECONDS_TO_RETRY);
  }

  hear(name, data) {
    if (name === "view") this.onView(data, this.query);
    if (name === "status") {
      this.aliveAt = Date.now() - 1000 * data.stalled;
      this.setState("open", data);
    }
    if (name === "end") {
      this.failure = data.failure;
      this.setState(data.failure == null ? "finished" : "failed");
    }
  }

  setState(state, status = null) {
    const isNews = state !== this.state;
    Object.assign(this, { state, status });
    this.show();
    this.onState(isNews);
  }

  /** The pill's text and kind, and what needs saying at more length. */
  verdict() {
    const since = timeOfDay(this.aliveAt);
    if (this.isRunning && Date.now() - this.aliveAt > 1000 * SECONDS_TO_STALE)
      return [
        `Stale since ${since}`,
        "lost",
        "The run does not answer, so this page may be out of date.",
      ];
    const idle = this.status?.idle;
    const quiet = idle > SECONDS_TO_IDLE ? `, no records for ${spanText(roughly(idle))}` : "";
    return {
      connecting: ["Connecting…", ""],
      open: [`Live${quiet}`, quiet ? "lost" : "live"],
      lost: [
        `Disconnected since ${since}`,
        "lost",
        "The run cannot be reached. This page keeps trying.",
      ],
      busy: ["Refused", "bad", "The server has too many clients. This page keeps trying."],
      refused: [
        "Refused",
        "bad",
        new URLSearchParams(location.search).get("token")
          ? "That token is wrong. Type the run's token."
          : "This page needs the run's token.",
      ],
      finished: ["Finished", ""],
      failed: ["Failed", "bad", `The run failed at ${since}: ${this.failure}`],
    }[this.state];
  }

  show() {
    const [text, kind, trouble = ""] = this.verdict();
    byId("connection").className = `pill ${kind}`;
    fill(byId("connection"), text);
    byId("trouble").hidden = !trouble;
    fill(byId("trouble"), trouble);
    byId("sign-in").hidden = this.state !== "refused";
  }
}

function roughly(seconds) {
  const unit = [86400, 3600, 60].find((length) => seconds >= 2 * length) ?? 10;
  return `${unit * Math.floor(seconds / unit)}s`;
}
