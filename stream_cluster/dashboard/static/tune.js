// The page of `tune`: the elbow curve and the k-distance curve, each with its command.

const { source, about, advice, elbow, forgetting, density, commands } = pageData;
document.title = `Tuning ${source} · stream-cluster`;
fill(byId("model"), "Tuning ", own(source));
fill(byId("about"), facts(...about.map(([name, text]) => [name, own(text)])));
byId("advice-card").hidden = !advice.length;
fill(byId("advice"), ...advice.map((text) => element("li", text)));

if (elbow) {
  byId("kmeans").hidden = false;
  byId("kmeans-command").textContent = commands.kmeans;
  const { ks, sses, chosen } = elbow;
  const chart = new LineChart(byId("elbow"), "accent", (k, sse) => `k = ${k}\nSSE ${figure(sse)}`);
  chart.streamAxis = () => bottomAxis({ incrs: [1, 2, 5, 10, 20, 50], space: 40 });
  chart.show(ks, sses, {
    mark: { x: chosen, y: sses[ks.indexOf(chosen)], label: `k = ${chosen}` },
  });
}

if (forgetting) {
  byId("forgetting").hidden = false;
  const { half_lives, errors, chosen } = forgetting;
  const rows = half_lives.map((length, index) => {
    const row = tableRow(length == null ? "none" : whole(length), figure(errors[index]));
    row.classList.toggle("chosen", length === chosen);
    return row;
  });
  fillTable(byId("half-lives"), ["Half-life, in events", "Mean squared error on arrival"], rows);
}

if (density) {
  byId("dbscan").hidden = false;
  byId("dbscan-command").textContent = commands.dbscan;
  const { curve, eps, trials } = density;
  const shares = curve.map((distance, index) => (100 * index) / (curve.length - 1));
  const chart = new LineChart(
    byId("distances"),
    "second",
    (share, distance) => `eps ${figure(distance)}\n${figure(share)}% are core`,
  );
  chart.streamAxis = () => bottomAxis({ values: (plot, ticks) => ticks.map((tick) => `${tick}%`) });
  const share = shares[curve.findLastIndex((distance) => distance <= eps)] ?? 0;
  // The last few points can be so far out that the rest would look flat.
  const top = 1.1 * Math.max(eps, Math.min(curve.at(-1), 4 * eps));
  chart.show(shares, curve, { mark: { x: share, y: eps, label: `eps = ${figure(eps)}` }, top });
  const rows = trials.map((trial) => {
    const row = tableRow(
      figure(trial.eps),
      whole(trial.clusters),
      percent(trial.noise),
      percent(trial.largest),
    );
    row.classList.toggle("chosen", trial.eps === eps);
    return row;
  });
  fillTable(byId("trials"), ["eps", "Clusters", "Noise", "Largest cluster"], rows);
}
