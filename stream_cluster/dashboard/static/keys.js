// The table of keys. They come worst first, and a heading sorts them by its column.

const KEY_COLUMNS = {
  Key: "key",
  Status: "rank",
  Incidents: "incidents",
  Anomalies: "anomalies",
  Events: "events",
  "Last event": "time",
};
const keyOrder = new Order("rank", ["key", "rank"]);

function keyRow({ key, is_open, is_scored, incidents, anomalies, events, time }, timed) {
  const status = is_open
    ? element("span.pill.bad", "incident")
    : element("span.note", is_scored ? "quiet" : "warming up");
  const counts = [incidents, anomalies].map((count) => (is_scored || count ? whole(count) : "–"));
  const last = timed ? [time == null ? "–" : clock(time)] : [];
  return tableRow(link({ key }, keyName(key)), status, ...counts, whole(events), ...last);
}

/** `search` is what is typed, and `overview.search` what the server has already looked for. */
function showKeys(overview, search) {
  const rows = overview.keys
    .map((row, rank) => ({ ...row, rank }))
    .filter(({ key }) => key.toLowerCase().includes(search.toLowerCase()));
  const timed = overview.time != null;
  fillTable(
    byId("keys"),
    keyOrder.headers(Object.entries(KEY_COLUMNS).filter(([, name]) => timed || name !== "time")),
    keyOrder.sorted(rows).map((row) => keyRow(row, timed)),
  );
  const { keys, matches } = overview;
  const among = listed(keys.length, matches, "the worst");
  byId("keys-note").textContent =
    search === overview.search
      ? `${among || "none"}${search ? " matching" : ""}`
      : `${whole(rows.length)} found in ${among}`;
}
