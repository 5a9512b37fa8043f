// What clusters are like in each feature: side by side, and one with some of its events.

const MOST_PROFILES = 24;
const PROFILES_ON_PAPER = 8; // in one table
const FULL_TINT = 1.5; // standard deviations from the average

/** Each feature that the clusters have centres in, with a format that tells those apart. */
function centredFeatures({ points: { axes, centres, spreads } }) {
  return axes
    .map(([name, column, kind], index) => {
      const values = centres[column];
      const format = kind === "value" ? (share) => percent(share.toFixed(2)) : briefFor(values);
      return { name, kind, values, format, spread: spreads[index] };
    })
    .filter(({ values }) => values.length);
}

/** Three digits, unless that would make the least and the most look alike. */
function briefFor(values) {
  const [least, most] = extent(values.filter(Number.isFinite));
  const size = Math.max(-least, most);
  if (most - least < size / 20) return figuresFor([least, most]);
  const rounded = (value) => (Math.abs(value) < 1000 ? Number(value.toPrecision(3)) : value);
  return (value) =>
    figure(value == null ? null : Math.abs(value) < size / 1e6 ? 0 : rounded(value));
}

function tinted(text, deviations) {
  const cell = element("td", text);
  const strength = Math.round(55 * Math.min(Math.abs(deviations) / FULL_TINT, 1));
  const colour = deviations > 0 ? "high" : "low";
  if (strength > 5)
    cell.style.background = `color-mix(in srgb, var(--${colour}) ${strength}%, transparent)`;
  return cell;
}

function featureRow({ name, values, format, spread }, clusters, ranks) {
  const held = clusters.reduce((sum, { size }) => sum + size, 0);
  const average = (of) => clusters.reduce((sum, { size }, rank) => sum + size * of(rank), 0) / held;
  const mean = average((rank) => values[rank]);
  const unit = Math.max(spread, Math.sqrt(average((rank) => (values[rank] - mean) ** 2)));
  const cells = ranks.map((rank) => tinted(format(values[rank]), (values[rank] - mean) / unit));
  return element("tr", element("td", own(name)), element("td.note", format(mean)), ...cells);
}

/** A field of `--profile`: its mean and median, or its commonest values. */
function fieldRows(name, profiles) {
  const summaries = profiles.map((profile) => profile?.[name]);
  if (!summaries[0].commonest)
    return ["mean", "median"].map((which) => {
      const values = summaries.map((summary) => summary?.[which]);
      const format = briefFor(values);
      return tableRow(own(`${which}(${name})`), ...values.map((value) => format(value)));
    });
  const cell = (summary) => {
    const values = Object.entries(summary?.commonest ?? {}).sort((a, b) => b[1] - a[1]);
    const line = ([value, share]) => element("small", own(value), ` ${percent(share)}`);
    return element("div", ...values.map(line));
  };
  return withAttributes(tableRow(own(name), ...summaries.map(cell)), { class: "profiled" });
}

function showProfiles({ view, cluster: chosen }) {
  const { key, clusters, cluster_count, profile } = view;
  const features = clusters.length > 1 ? centredFeatures(view) : [];
  const fields = Object.keys(profile ?? {});
  if (!features.length && !fields.length) return false;
  const ranks = [...clusters.keys()].filter(
    (rank) => rank < MOST_PROFILES || clusters[rank].id === chosen,
  );
  const width = isPrinting() ? PROFILES_ON_PAPER : ranks.length;
  const tables = [];
  for (let from = 0; from < ranks.length; from += width) {
    const part = ranks.slice(from, from + width);
    const some = part.map((rank) => clusters[rank]);
    const header = ({ id }) =>
      element(id === chosen ? "th.picked" : "th", link({ key, cluster: id }, dot(id), String(id)));
    tables.push(element("table"));
    fillTable(
      tables.at(-1),
      ["Feature", "All", ...some.map(header)],
      [
        ...features.map((feature) => featureRow(feature, clusters, part)),
        ...fields.flatMap((name) => fieldRows(name, [profile, ...some.map((one) => one.profile)])),
      ],
    );
  }
  fill(byId("profiles"), ...tables);
  const parts = dotted(
    features.length && `centres in ${counted(features.length, "feature")}`,
    ranks.length < cluster_count && `the largest ${MOST_PROFILES} of ${whole(cluster_count)}`,
    view.points.are_directions && features.length && "scaled to length 1",
  );
  fill(byId("profiles-note"), ...parts);
  const hasWords = fields.some((name) => profile[name].commonest);
  byId("profiles-card").classList.toggle("broad", ranks.length > (hasWords ? 7 : 11));
}

/** A cluster's centre, beside its latest events. */
function membersTable(view, rank) {
  const [features, examples] = [centredFeatures(view), view.points.examples[rank] ?? []];
  if (!features.length) return null;
  const rows = features.map(({ name, kind, values, format }, index) => {
    const [centre, readings] = [values[rank], examples.map((one) => one[index])];
    if (kind === "number")
      return tableRow(own(name), ...[centre, ...readings].map(figuresFor([centre, ...readings])));
    return tableRow(own(name), format(centre), ...readings.map((is) => (is ? "yes" : "no")));
  });
  const table = element("table.members");
  fillTable(table, ["Feature", "Centre", ...examples.map((one, at) => `Example ${at + 1}`)], rows);
  return element("div.scroll", table);
}
