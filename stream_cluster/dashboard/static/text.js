// Elements and figures. Text only ever becomes a text node, so users' text stays text.
"use strict";

const byId = (id) => document.getElementById(id);
const pageData = JSON.parse(byId("data").textContent);

/** `element("li.row", "text", child)`. Children that are false or null are left out. */
function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child !== false && child != null));
  return made;
}

function fillTable(table, headers, rows) {
  const head = element("tr", ...headers.map((header) => element("th", header)));
  table.replaceChildren(element("thead", head), element("tbody", ...rows));
}

const tableRow = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));

const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const percent = numberFormat({ style: "percent", maximumSignificantDigits: 2 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 4 });
const significant = numberFormat({ maximumSignificantDigits: 4 });
const precise = numberFormat({ maximumSignificantDigits: 12 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function figure(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  return size >= 1e7 ? compact(value) : size >= 1000 ? whole(value) : significant(value);
}

/** Labels for an axis: short, unless that would make two of them equal. */
function tickLabels(ticks) {
  const size = Math.max(...ticks.map(Math.abs));
  const labels = ticks.map(size >= 1e4 && size < 1e15 ? compact : figure);
  return new Set(labels).size === labels.length ? labels : ticks.map(precise);
}

/** A window or half-life: a count of events, or seconds as in "3600s". */
function spanText(span) {
  if (typeof span === "number") return counted(span, "event");
  const seconds = parseFloat(span);
  const units = Object.entries({ day: 86400, hour: 3600, minute: 60, second: 1 });
  const [unit, length] = units.find(([, length]) => seconds % length === 0) ?? [];
  return unit ? counted(seconds / length, unit) : span;
}

function clock(seconds) {
  const date = new Date(seconds * 1000);
  return isNaN(date) ? figure(seconds) : date.toISOString().slice(0, -5).replace("T", " ");
}
