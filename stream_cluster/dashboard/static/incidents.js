// Incidents and anomalies: their lists, and the chosen incident in full.

const ON_PAPER = { news: 12, lines: 72, characters: 2400, pixels: 920 }; // of one incident

function scoreBadge(score) {
  return score != null && element("span.score", figure(score));
}

const emptyItem = (text) => element("li.empty", text);

/** Why a list is empty, if that is not simply that nothing has happened. */
function whyNone(total, { is_scored }, { warm_up }) {
  if (!is_scored)
    return `Nothing has been scored yet: a model first learns ${whole(warm_up)} events.`;
  return total ? `${whole(total)} in all, but this state no longer holds them.` : "None so far";
}

/** As its first alert had it. */
const headline = ({ cause, news }) => (news[0] ?? cause).text;

/** Where it began: at a time, or else at a record. */
const beginning = ({ began, start, news, cause }) => ({
  time: began,
  position: (news[0] ?? cause).position,
  events: start,
});

function incidentItem({ incident, isChosen, withKey }) {
  const { id, key, is_open, flagged, score, news, outcome } = incident;
  const context = dotted(
    is_open && element("span.pill.bad", "open"),
    withKey && key != null && element("b", keyName(key)),
    element("time", is_open && "since ", placeText(beginning(incident))),
    flagged && `${whole(flagged)} flagged`,
    news.length > 1 && element("span", "then ", own(news[1].text), news.length > 2 && ", …"),
    outcome !== "recovered" && outcome,
  );
  const row = element("div.row", element("span", headline(incident)), scoreBadge(score));
  const choice = link({ key, incident: id }, row, element("small", ...context));
  return element(isChosen ? "li.chosen" : "li", choice);
}

function showIncidents({ incidents, overview, view, incident: chosen }) {
  if (!incidents.length && overview.subject !== "incidents") return false;
  const total = view?.key != null ? view.report.incidents : overview.incident_count;
  const byStart = byId("order").value === "latest";
  const items = (byStart ? incidents.toSorted((a, b) => b.start - a.start) : incidents).map(
    (incident) => ({ incident, isChosen: incident.id === chosen, withKey: !view }),
  );
  const missed =
    overview.unrecorded && `none recorded for the first ${counted(overview.unrecorded, "event")}`;
  const none = (!total && missed) || whyNone(total, (view ?? overview).report, overview);
  if (items.length) fillList(byId("incidents"), items, ({ incident }) => incident.id, incidentItem);
  else fillList(byId("incidents"), [none], String, emptyItem);
  const count = listed(items.length, total, "the worst and latest");
  fill(byId("incidents-note"), ...dotted(count, items.length && missed));
}

function reasonsTable(features) {
  const [{ name, value, expected } = {}] = features;
  if (features.length === 1 && typeof value === "string" && expected == null)
    return facts([own(name), own(value)]);
  // Without a cluster to compare with, no feature is to blame.
  const hasShares = features.some(({ share }) => share > 0);
  const rows = features.map(({ name, value, expected, share }) => {
    const format = figuresFor([value, expected]);
    const shown = (one) => (typeof one === "string" ? own(one) : format(one));
    return tableRow(own(name), shown(value), shown(expected), hasShares ? percent(share) : "–");
  });
  const table = element("table.reasons");
  fillTable(table, ["Feature", "Value", "Expected", "Blame"], rows);
  return table;
}

function recordBox(record, { has_records }) {
  if (record != null) {
    const text = indented(record);
    const head = text.slice(0, ON_PAPER.characters).split("\n", ON_PAPER.lines).join("\n");
    const spec = text.split("\n").length > 12 ? "pre.long" : "pre";
    return element(spec, isPrinting() && head !== text ? `${head}\n…` : text);
  }
  const why = "This report leaves records out. inspect --with-records puts them in.";
  return element("p.note", has_records ? "No record was kept." : why);
}

function showIncident({ incident: id, overview, key }) {
  if (id == null) return false;
  const card = byId("incident");
  const incident = overview.incidents.find((one) => one.id === id);
  if (!incident) {
    const kept = listed(overview.incidents.length, overview.incident_count, "the worst and latest");
    const why = element("p", `It is not among the incidents that are kept${kept && `: ${kept}`}.`);
    return fill(card, chosenHeading(key, "No incident ", own(id)), why);
  }
  const { start, began, end, last, is_open, flagged, score, cause, news, outcome, ending } =
    incident;
  const at = (time) => `${clock(time)} UTC`;
  const later = end > start ? `${counted(end - start, "event")} later` : "with the same record";
  const until = last == null ? later : at(last);
  const hasEvent = cause.features.length > 0; // A silence has none.
  const status = element(is_open ? "span.pill.bad" : "span.pill", is_open ? "open" : outcome);
  const about = facts(
    incident.key != null && ["Key", keyName(incident.key)],
    (is_open || outcome) && ["Status", status, ending && " ", ending && own(ending)],
    ["Began", began == null ? placeText(beginning(incident)) : at(began)],
    incident.silent_since != null && ["Silent since", at(incident.silent_since)],
    outcome === "recovered" ? ["Ended", until] : flagged && ["Last flagged", until],
    flagged && ["Flagged", `${counted(flagged, "event")}, with scores up to ${figure(score)}`],
    hasEvent && [
      "Worst event",
      ...dotted(positionText(cause.position), cause.time != null && at(cause.time)),
    ],
    ["Link", link({ incident: id }, `#incident=${id}`)],
  );
  const reasons = hasEvent && reasonsTable(cause.features);
  const steps = news
    .slice(0, isPrinting() ? ON_PAPER.news : Infinity)
    .map((one) => element("li", element("time", placeText(one)), " ", own(one.text)));
  if (steps.length < news.length)
    steps.push(element("li", `and ${news.length - steps.length} more`));
  const sides = [
    element("div", steps.length > 1 && element("ol.news", ...steps), about, reasons),
    element("div", hasEvent && recordBox(cause.record, overview)),
  ];
  fill(card, chosenHeading(key, headline(incident)), element("div.sides", ...sides));
}

/** On paper, its card shrinks until it fits on one page with its chart. */
function fitIncident(isOnPaper) {
  const card = byId("incident");
  card.style.zoom = "";
  const excess = isOnPaper ? document.body.offsetHeight - ON_PAPER.pixels : 0;
  if (excess > 0) card.style.zoom = Math.max(1 - excess / card.offsetHeight, 0.6);
}

function anomalyItem(anomaly, withKey) {
  const { position, time, key, score, text, kept } = anomaly;
  const context = dotted(
    withKey && key != null && element("b", keyName(key)),
    time != null && element("time", clock(time)),
    positionText(position),
    ...kept.map(([name, value]) => element("span", own(name), ": ", own(value ?? "–"))),
  );
  const summary = element(
    "summary",
    element("div.row", element("span", text), scoreBadge(score)),
    element("small", ...context),
  );
  return element("li", Object.assign(element("details", summary), { anomaly }));
}

/** Few anomalies are ever opened, so the rest of an item is made only then. */
function completeAnomaly(details, overview) {
  if (details.children.length > 1) return;
  const { score, threshold, nearest_cluster, features, record } = details.anomaly;
  const judged = dotted(
    `The threshold was ${figuresFor([score, threshold])(threshold)}`,
    nearest_cluster >= 0 && `nearest cluster ${nearest_cluster}`,
  );
  details.append(reasonsTable(features), element("small", ...judged), recordBox(record, overview));
}

/** The list holds still while one of its items is open, and says how much it is behind. */
function showAnomalies(overview, view) {
  const { anomalies, report } = view ?? overview;
  if (!report.anomalies) return false;
  const list = byId("anomalies");
  const subject = JSON.stringify(view?.key ?? null);
  const { dataset } = list;
  if (list.querySelector("details[open]") && dataset.subject === subject) {
    const news = report.anomalies - dataset.total;
    if (news > 0) byId("anomalies-note").textContent = `paused, ${whole(news)} new`;
    return;
  }
  Object.assign(dataset, { subject, total: report.anomalies });
  const items = anomalies.toReversed();
  const nameOf = (anomaly) => subject + JSON.stringify(anomaly);
  if (items.length) fillList(list, items, nameOf, (anomaly) => anomalyItem(anomaly, !view));
  else fillList(list, [whyNone(report.anomalies, report, overview)], String, emptyItem);
  byId("anomalies-note").textContent = listed(items.length, report.anomalies, "the latest");
}
