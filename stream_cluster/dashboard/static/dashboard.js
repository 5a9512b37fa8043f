// The dashboard. A report has its views in the page; the live page gets them from /events.

const RECORDS_KEPT = 500;
const WARM_UP = 500;
const SECONDS_TO_RETRY = 2;

const records = new Map(); // of the latest anomalies, by position
const current = { view: null, keys: null, anomalies: [], status: null };
const axisPickers = [byId("x-axis"), byId("y-axis")];
const lastShown = new Map();
let wantedKey = new URLSearchParams(location.hash.slice(1)).get("key");
let feed = null;

const describeMoment = (name) => (x, y, index) =>
  `${name} ${figure(y)}\n${placeText(current.view.curve[index])}`;
const scatter = new Scatter(byId("scatter"));
const sseChart = new LineChart(byId("sse"), "accent", describeMoment("SSE"));
const errorChart = new LineChart(byId("error"), "second", describeMoment("Recent error"));
const timeline = new Timeline(byId("timeline"));

/** Rebuilding a list would close it or lose a selection, so that waits for a change. */
function ifChanged(name, content, show) {
  const text = JSON.stringify(content);
  if (lastShown.get(name) !== text) show();
  lastShown.set(name, text);
}

function fillAxisPickers({ features, model }) {
  const choices = features.map((name, index) => [name, String(index)]);
  let chosen = model.metric === "haversine" ? ["1", "0"] : ["0", "1"];
  if (features.length > 2) {
    choices.unshift(["Projection 1", "first"], ["Projection 2", "second"]);
    chosen = ["first", "second"];
  }
  choices.push(["Order of arrival", "order"]);
  if (features.length < 2) chosen = ["order", "0"];
  axisPickers.forEach((picker, side) => {
    picker.replaceChildren(...choices.map(([name, value]) => new Option(name, value)));
    picker.value = chosen[side];
  });
}

function showKeys({ view, keys }) {
  byId("key-picker").hidden = byId("all-keys-switch").hidden = !keys.count;
  byId("other-key").hidden = Boolean(pageData) || keys.count <= keys.listed.length;
  if (!keys.count) return;
  const names = [...new Set([...keys.listed.map(([key]) => key), view.key])];
  names.sort(new Intl.Collator("en", { numeric: true }).compare);
  if (document.activeElement !== byId("key")) {
    ifChanged("keys", names, () =>
      byId("key").replaceChildren(...names.map((key) => new Option(key, key))),
    );
    byId("key").value = view.key;
  }
  byId("key").title = counted(keys.count, "key");
}

function showCurves({ curve, changes }) {
  const inOrder = (items) =>
    items.every(({ time }, index) => time != null && !(time < items[index - 1]?.time));
  const timed = inOrder(curve) && curve.at(-1).time > curve[0].time;
  const place = (item) => (timed ? item.time : item.events);
  const xs = curve.map(place);
  const everywhere = xs.concat(changes.map(place));
  const range = widened(Math.min(...everywhere), Math.max(...everywhere));
  const bands = curve.flatMap(({ drift }, index) =>
    drift ? [[xs[Math.max(index - 1, 0)], xs[index]]] : [],
  );
  sseChart.show(
    xs,
    curve.map(({ sse }) => sse),
    { timed, range, bands },
  );
  // The errors of the first few events, before there were clusters, would flatten all the rest.
  const settled = curve.filter(
    ({ events }) => events > Math.min(WARM_UP, curve.at(-1).events / 10),
  );
  const top = 1.15 * Math.max(0, ...settled.map(({ recent_mse }) => recent_mse)) || null;
  errorChart.show(
    xs,
    curve.map(({ recent_mse }) => recent_mse),
    { timed, range, bands, top },
  );
  timeline.show(changes, changes.map(place), range, timed);
  document.querySelector(".x-name").textContent = timed ? "by event time, UTC" : "by events";
  byId("timeline-note").textContent = `${counted(changes.length, "change")} shown`;
}

function showFeeds() {
  const { view } = current;
  const anomalies = byId("all-keys").checked ? current.anomalies : view.anomalies;
  const positions = anomalies.map(({ position }) => [position, records.has(position)]);
  const isBeingRead =
    byId("anomalies").querySelector("details[open]") &&
    byId("anomalies").dataset.key === String(view.key);
  if (!isBeingRead)
    ifChanged("anomalies", positions, () => showAnomalies(anomalies, view.kept, records));
  byId("anomalies").dataset.key = view.key;
  ifChanged("changes", view.changes, () => showChanges(view.changes));
}

function show(content) {
  const { view } = Object.assign(current, content);
  byId("waiting").hidden = true;
  byId("dashboard").hidden = false;
  byId("model").textContent = modelText(view.model);
  ifChanged("features", view.features, () => fillAxisPickers(view));
  showKeys(current);
  showFigures(view, current.status);
  showClusters(view);
  showFeeds();
  showCurves(view);
  const axes = axisPickers.map((picker) => ({
    column: picker.value,
    name: picker.selectedOptions[0]?.text,
  }));
  if (axes.every(({ column }) => column === "order" || column in view.points.columns))
    scatter.show(view, ...axes);
  const count = view.points.labels.length;
  byId("shown").textContent = count ? `the latest ${counted(count, "event")}` : "centres only";
}

function showConnection(text, kind = "") {
  Object.assign(byId("connection"), { textContent: text, className: `pill ${kind}` });
}

function keepRecord({ position, record }) {
  records.set(position, record);
  if (records.size > RECORDS_KEPT) records.delete(records.keys().next().value);
}

function connect() {
  feed?.close();
  const query = new URLSearchParams(location.search); // it has the token, if one is needed
  query.set(
    "view",
    axisPickers.map((picker) => picker.value),
  );
  const key = wantedKey ?? current.view?.key;
  if (key != null) query.set("key", key);
  const source = (feed = new EventSource(`events?${query}`));
  const on = (name, handle) =>
    source.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  on("view", (content) => {
    const isUnknown = wantedKey != null && content.view.key !== wantedKey;
    byId("other-key").setCustomValidity(isUnknown ? "No event has this key." : "");
    if (isUnknown) byId("other-key").reportValidity();
    wantedKey = null;
    show(content);
  });
  on("anomaly", keepRecord);
  on("status", (status) => {
    current.status = status;
    if (current.view) showFigures(current.view, status);
  });
  on("end", () => showConnection("Finished"));
  source.onopen = () => showConnection("Live", "live");
  // EventSource gives up on an error status, as a proxy sends during a restart. This never does.
  source.onerror = () => {
    source.close();
    records.clear();
    if (byId("connection").textContent !== "Finished") showConnection("Reconnecting…", "lost");
    setTimeout(() => feed === source && connect(), 1000 * SECONDS_TO_RETRY);
  };
}

function showStored() {
  const { views, ...rest } = pageData;
  const view = views.find(({ key }) => key === wantedKey) ?? views[0];
  showConnection("Snapshot");
  if (view) show({ view, ...rest });
  else byId("waiting").textContent = "This state holds no events.";
}

const load = pageData ? showStored : connect;

function pickKey({ target }) {
  if (!target.value) return;
  wantedKey = target.value;
  location.replace(`#${new URLSearchParams({ key: wantedKey })}`);
  target.blur();
  load();
}

byId("key").addEventListener("change", pickKey);
byId("other-key").addEventListener("change", pickKey);
byId("all-keys").addEventListener("change", showFeeds);
byId("axes").addEventListener("change", () => {
  show(current);
  load();
});
byId("clusters").addEventListener("pointerover", ({ target }) => {
  const id = target.closest("tr")?.dataset.cluster;
  scatter.highlight(id == null ? null : Number(id));
});
byId("clusters").addEventListener("pointerleave", () => scatter.highlight(null));
// A page that nobody sees costs the stream nothing.
document.addEventListener("visibilitychange", () => (document.hidden ? feed?.close() : load()));
load();
